"""Figures for what the store holds: a matrix, and two versions' differences."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cellbasis.core.records import Findings
from cellbasis.report.plots.reference import coverage_figures, gene_figures
from cellbasis.report.plots.rows import ROW_INCHES, distinct_labels, label, name_rows, strip
from cellbasis.report.plots.run import estimates_figures, run_figures
from cellbasis.report.plots.style import INK, MUTED, PALETTE, SEQUENTIAL, narrow, new_figure

MOST_NAMED_GENES = 80
MOST_POINTS = 20_000


def basis_figures(findings: Findings) -> dict[str, Figure]:
    """Each gene as a share of its highest value, grouped by the type where that is and the most specific first."""
    values = findings.tables["values"].set_index("gene").clip(lower=0)
    shares = values.div(values.max(axis=1), axis=0).fillna(0)
    shares = shares.iloc[np.lexsort((shares.sum(axis=1), shares.to_numpy().argmax(axis=1)))]
    named = len(shares) <= MOST_NAMED_GENES and not narrow.get()
    figure = new_figure(11.0, 1.1 + 0.5 * (named or narrow.get()) + ROW_INCHES * max(len(shares.columns), 7))
    axes = figure.subplots()
    image = axes.imshow(shares.T, aspect="auto", cmap=SEQUENTIAL, vmin=0, vmax=1, interpolation="none")
    axes.set_yticks(range(len(shares.columns)), distinct_labels(shares.columns, 26 if narrow.get() else 40))
    genes = [label(gene, 16) for gene in shares.index] if named else []
    axes.set_xticks(range(len(genes)), genes, rotation=90)
    axes.set_xlabel(f"{len(shares):,} genes, grouped by\nthe type in which each is highest", fontsize=10)
    axes.tick_params(length=0, labelsize=9, labelcolor=INK)
    axes.spines[:].set_visible(False)
    place = "top" if narrow.get() else "right"
    bar = figure.colorbar(image, format=PercentFormatter(1), location=place, pad=0.015, aspect=28)
    bar.set_label("Of the gene's highest", fontsize=9)
    bar.ax.tick_params(labelsize=8)
    bar.ax.spines[:].set_visible(False)
    return {"heatmap": figure}


def diff_figures(findings: Findings) -> dict[str, Figure]:
    values = findings.tables["values"]
    if values.empty:
        return {}
    medians = values.groupby("cell_type")["log2_change"].median()
    values = values.sample(min(len(values), MOST_POINTS), random_state=0)
    figure = new_figure(8.5, 0.9 + ROW_INCHES * len(medians))
    axes, rows = figure.subplots(), np.arange(len(medians))
    axes.axvline(0, color=MUTED, linewidth=0.8)
    strip(axes, values["log2_change"], medians.index.get_indexer(values["cell_type"]), PALETTE[0])
    axes.vlines(medians, rows - 0.38, rows + 0.38, color=INK, linewidth=1.6)
    name_rows(axes, medians.index)
    axes.set_xlabel("log2 change of each gene,\nand the median", fontsize=10)
    return {"changes": figure}


def worth_figures(findings: Findings) -> dict[str, Figure]:
    """Cell types × datasets, on cytometry and in simulation. A grey cell could not be compared."""
    table, figures = findings.tables["cell_types"], {}
    datasets = table["dataset"].unique()
    scores = {"cytometry": ("r_gain", "r with cytometry"), "simulation": ("recovered_gain", "the share recovered")}
    for name, (score, words) in scores.items():
        gains = table.pivot(index="cell_type", columns="dataset", values=score)[datasets].dropna(how="all")
        if gains.empty:
            continue
        figure = figures[name] = new_figure(4.5 + 0.35 * len(datasets), 2.2 + ROW_INCHES * len(gains))
        axes, limit = figure.subplots(), max(0.1, gains.abs().max(axis=None))
        axes.set_facecolor(MUTED)
        image = axes.imshow(gains.astype(float), aspect="auto", cmap="RdBu", vmin=-limit, vmax=limit)
        name_rows(axes, gains.index)
        axes.grid(False)
        axes.set_xticks(range(len(datasets)), distinct_labels(datasets, 24), rotation=90)
        bar = figure.colorbar(image, location="top", aspect=30)
        bar.set_label(f"What the dataset adds to\n{words} (grey: not compared)", fontsize=9)
    return figures


FIGURES: dict[str, Callable[[Findings], dict[str, Figure]]] = {
    "basis": basis_figures,
    "coverage": coverage_figures,
    "diff": diff_figures,
    "estimates": estimates_figures,
    "gene": gene_figures,
    "run": run_figures,
    "worth": worth_figures,
}
