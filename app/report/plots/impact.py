"""Figures for a run, or every recorded finding, under two matrices."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellbasis.analysis.studies.impact import IN_WORDS
from cellbasis.analysis.studies.result import SIGNIFICANCE
from cellbasis.core.records import Findings
from cellbasis.report.plots import parts
from cellbasis.report.plots.effects import by_contrast
from cellbasis.report.plots.style import INK, MUTED, PALETTE, cell_type_colours, narrow, new_figure

MOST_ANALYSES = 40
SIDES = {"before": (MUTED, "s"), "after": (INK, "o")}


def impact_figures(findings: Findings) -> dict[str, Figure]:
    figures = {"shifts": _shifts(findings.tables["shifts"], findings.tables["samples"])}
    if len(findings.tables.get("conclusions", ())):
        figures["conclusions"] = _conclusions(findings.tables["conclusions"])
    return figures


def review_figures(findings: Findings) -> dict[str, Figure]:
    analyses = findings.tables["analyses"].dropna(subset="changed").tail(MOST_ANALYSES)
    if analyses.empty:
        return {}
    figure, axes = parts.row_axes(
        analyses["analysis_id"].astype(str) + ". " + analyses["question"], 8, 1.4, 1.3 * parts.ROW_INCHES
    )
    standing, changed = (analyses[column].to_numpy(dtype=float) for column in ("standing", "changed"))
    total = np.maximum(standing + changed, 1)
    for name, counts, start, colour in (("stand", standing, 0, MUTED), ("change", changed, standing, PALETTE[1])):
        bars = axes.barh(range(len(total)), counts / total, 0.7, start / total, color=colour, label=name)
        axes.bar_label(bars, [f"{count:,.0f}" if count else "" for count in counts], label_type="center", fontsize=8)
    axes.xaxis.set_major_formatter(parts.percent_tick)
    axes.set(xlim=(0, 1), xlabel="Of each analysis's findings")
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return {"findings": figure}


def _shifts(shifts: pd.DataFrame, pairs: pd.DataFrame) -> Figure:
    shifts = shifts.set_index("cell_type").astype(float)
    shifts = shifts.loc[shifts[list(SIDES)].max(axis=1).sort_values(ascending=False).index]
    stacked = 2 if narrow() else 1
    figure = new_figure(11.0, stacked * (1.2 + parts.ROW_INCHES * len(shifts)))
    means, moves = figure.subplots(stacked, 3 - stacked, sharey=True)
    rows = np.arange(len(shifts))
    means.hlines(rows, shifts["before"], shifts["after"], color=MUTED, linewidth=1.5)
    for side, (colour, marker) in SIDES.items():
        means.scatter(shifts[side], rows, 36, colour, marker=marker, label=side, zorder=3, linewidths=0)
    means.xaxis.set_major_formatter(parts.percent_tick)
    means.set_xlabel("Mean over samples", fontsize=10)
    means.legend(loc="lower right", frameon=False, fontsize=9)
    pairs = pairs.dropna()
    pairs = pairs.sample(min(len(pairs), parts.MOST_POINTS), random_state=0)
    moves.axvline(0, color=MUTED, linewidth=0.8)
    colours = list(pairs["cell_type"].map(cell_type_colours(shifts.index)))
    parts.strip(moves, 100 * (pairs["after"] - pairs["before"]), shifts.index.get_indexer(pairs["cell_type"]), colours)
    moves.set_xlabel("Each sample's shift, in points", fontsize=10)
    for axes in (means, moves):
        parts.name_rows(axes, shifts.index)
    return figure


def _conclusions(table: pd.DataFrame) -> Figure:
    contrasts = by_contrast(table)
    figure = new_figure(8.5, 0.4 + sum(0.9 + parts.ROW_INCHES * len(rows) for _, rows in contrasts))
    for axes, (name, rows) in zip(figure.subplots(len(contrasts), squeeze=False).flat, contrasts, strict=True):
        places = np.arange(len(rows))
        sizes = {side: rows[f"effect_size_{side}"].astype(float) for side in SIDES}
        axes.axvline(0, color=MUTED, linewidth=0.8)
        axes.hlines(places, sizes["before"], sizes["after"], color=MUTED, linewidth=1.2)
        for side, (colour, marker) in SIDES.items():
            fills = np.where(rows[f"q_{side}"].astype(float) < SIGNIFICANCE, colour, "white")
            axes.scatter(sizes[side], places, 36, list(fills), marker=marker, edgecolors=colour, zorder=3)
        parts.name_rows(axes, rows["cell_type"])
        for place in np.flatnonzero(rows["changed"]):
            said = "◂" if narrow() else rows["conclusion"].replace(IN_WORDS).iloc[place]
            axes.annotate(said, (1.01, place), xycoords=("axes fraction", "data"), va="center", fontsize=9, color=INK)
        axes.set_xlabel(f"Effect size, {name}\nFilled where q < {SIGNIFICANCE}", fontsize=9)
    parts.legend_below(figure, {side: parts.key(*look) for side, look in SIDES.items()})
    return figure
