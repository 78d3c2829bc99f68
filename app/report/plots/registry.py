"""Figures for what the store holds: a matrix, two versions' differences, and a run under two matrices."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cellbasis.core.records import Findings
from cellbasis.report.plots.reference import coverage_figures, gene_figures
from cellbasis.report.plots.rows import ROW_INCHES, label, name_rows, percent_tick, strip
from cellbasis.report.plots.run import estimates_figures, run_figures
from cellbasis.report.plots.style import INK, MUTED, PALETTE, SEQUENTIAL, new_figure, tidy

MOST_NAMED_GENES = 80
MOST_POINTS = 20_000
SIDES = {"before": (PALETTE[1], "s"), "after": (PALETTE[0], "o")}


def basis_figures(findings: Findings) -> dict[str, Figure]:
    """Each gene as a share of its highest value, grouped by the type where that is and the most specific first."""
    values = findings.tables["values"].set_index("gene").clip(lower=0)
    shares = values.div(values.max(axis=1), axis=0).fillna(0)
    shares = shares.iloc[np.lexsort((shares.sum(axis=1), shares.to_numpy().argmax(axis=1)))]
    named = len(shares) <= MOST_NAMED_GENES
    figure = new_figure(11.0, 0.9 + 0.5 * named + ROW_INCHES * max(len(shares.columns), 7))
    axes = figure.subplots()
    image = axes.imshow(shares.T, aspect="auto", cmap=SEQUENTIAL, vmin=0, vmax=1, interpolation="none")
    axes.set_yticks(range(len(shares.columns)), map(label, shares.columns))
    genes = [label(gene, 16) for gene in shares.index] if named else []
    axes.set_xticks(range(len(genes)), genes, rotation=90)
    axes.set_xlabel(f"{len(shares):,} genes, grouped by the type in which each is highest", fontsize=10)
    axes.tick_params(length=0, labelsize=9, labelcolor=INK)
    axes.spines[:].set_visible(False)
    bar = figure.colorbar(image, format=PercentFormatter(1), pad=0.015, aspect=28)
    bar.set_label("Of the gene's highest", fontsize=9)
    bar.ax.tick_params(labelsize=8)
    bar.ax.spines[:].set_visible(False)
    return {"heatmap": figure}


def diff_figures(findings: Findings) -> dict[str, Figure]:
    if (values := findings.tables["values"]).empty:
        return {}
    values = values.sample(min(len(values), MOST_POINTS), random_state=0)
    medians = values.groupby("cell_type")["log2_change"].median()
    figure = new_figure(8.5, 0.9 + ROW_INCHES * len(medians))
    axes, rows = figure.subplots(), np.arange(len(medians))
    axes.axvline(0, color=MUTED, linewidth=0.8)
    strip(axes, values["log2_change"], medians.index.get_indexer(values["cell_type"]), PALETTE[0])
    axes.vlines(medians, rows - 0.38, rows + 0.38, color=INK, linewidth=1.6)
    name_rows(axes, medians.index)
    axes.set_xlabel("Shared genes whose value changed (log2 after / before), and their median", fontsize=10)
    return {"changes": figure}


def impact_figures(findings: Findings) -> dict[str, Figure]:
    figures = {"shifts": _shifts(findings.tables["shifts"], findings.tables["samples"])}
    if "conclusions" in findings.tables:
        figures["conclusions"] = _conclusions(findings.tables["conclusions"])
    return figures


def _shifts(shifts: pd.DataFrame, pairs: pd.DataFrame) -> Figure:
    shifts = shifts.set_index("cell_type").astype(float)
    shifts = shifts.loc[shifts[list(SIDES)].max(axis=1).sort_values(ascending=False).index]
    figure = new_figure(11.0, 1.2 + ROW_INCHES * len(shifts))
    means, moves = figure.subplots(1, 2, sharey=True)
    rows = np.arange(len(shifts))
    means.hlines(rows, shifts["before"], shifts["after"], color=MUTED, linewidth=1.5)
    for side, (colour, marker) in SIDES.items():
        means.scatter(shifts[side], rows, 36, colour, marker=marker, label=side, zorder=3, linewidths=0)
    means.xaxis.set_major_formatter(percent_tick)
    means.set_xlabel("Mean over samples", fontsize=10)
    means.legend(loc="lower right", frameon=False, fontsize=9)
    pairs = pairs.dropna()
    pairs = pairs.sample(min(len(pairs), MOST_POINTS), random_state=0)
    moves.axvline(0, color=MUTED, linewidth=0.8)
    strip(moves, 100 * (pairs["after"] - pairs["before"]), shifts.index.get_indexer(pairs["cell_type"]), PALETTE[0])
    moves.set_xlabel("Each sample's shift (percentage points)", fontsize=10)
    for axes in (means, moves):
        name_rows(axes, shifts.index)
    return figure


def _conclusions(table: pd.DataFrame) -> Figure:
    figure = new_figure(8.5, 1.3 + ROW_INCHES * len(table))
    axes, rows = tidy(figure.subplots()), np.arange(len(table))
    sizes = {side: table[f"effect_size_{side}"].astype(float) for side in SIDES}
    axes.axvline(0, color=MUTED, linewidth=0.8)
    axes.hlines(rows, sizes["before"], sizes["after"], color=MUTED, linewidth=1.2)
    for side, (colour, marker) in SIDES.items():
        fills = np.where(table[f"q_{side}"].astype(float) < 0.05, colour, "white")
        axes.scatter(sizes[side], rows, 36, list(fills), marker=marker, edgecolors=colour, zorder=3)
        axes.scatter([], [], 36, colour, marker=marker, label=side)
    name_rows(axes, table["cell_type"])
    for row in np.flatnonzero(table["changed"]):
        said, place = table["conclusion"].iloc[row], ("axes fraction", "data")
        axes.annotate(said, (1.01, row), xycoords=place, va="center", fontsize=9, fontweight="bold", color=INK)
    groups = " against ".join(label(name) for name in table.loc[:, ["group", "reference"]].iloc[0])
    axes.set_xlabel(f"Effect size, {groups}\nFilled where q < 0.05", fontsize=10)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return figure


FIGURES: dict[str, Callable[[Findings], dict[str, Figure]]] = {
    "basis": basis_figures,
    "coverage": coverage_figures,
    "diff": diff_figures,
    "estimates": estimates_figures,
    "gene": gene_figures,
    "impact": impact_figures,
    "run": run_figures,
}
