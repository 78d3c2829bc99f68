"""Figures for a run, or every recorded finding, under two matrices."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellbasis.analysis.studies.impact import IN_WORDS
from cellbasis.analysis.studies.result import SIGNIFICANCE
from cellbasis.core.records import Findings
from cellbasis.report.plots.rows import ROW_INCHES, name_rows, percent_tick, strip
from cellbasis.report.plots.studies.effects import MOST_CONTRASTS, contrast_name
from cellbasis.report.plots.style import INK, MUTED, PALETTE, cell_type_colours, narrow, new_figure, tidy

MOST_POINTS = 20_000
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
    figure = new_figure(8.0, 1.4 + 1.3 * ROW_INCHES * len(analyses))
    axes, rows = figure.subplots(), np.arange(len(analyses))
    standing, changed = (analyses[column].to_numpy(dtype=float) for column in ("standing", "changed"))
    total = np.maximum(standing + changed, 1)
    for name, counts, start, colour in (("stand", standing, 0, MUTED), ("change", changed, standing, PALETTE[1])):
        bars = axes.barh(rows, counts / total, 0.7, start / total, color=colour, label=name)
        axes.bar_label(bars, [f"{count:,.0f}" if count else "" for count in counts], label_type="center", fontsize=8)
    name_rows(axes, analyses["analysis_id"].astype(str) + ". " + analyses["question"])
    axes.xaxis.set_major_formatter(percent_tick)
    axes.set(xlim=(0, 1), xlabel="Of each analysis's findings")
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return {"findings": figure}


def _shifts(shifts: pd.DataFrame, pairs: pd.DataFrame) -> Figure:
    shifts = shifts.set_index("cell_type").astype(float)
    shifts = shifts.loc[shifts[list(SIDES)].max(axis=1).sort_values(ascending=False).index]
    stacked = 2 if narrow.get() else 1
    figure = new_figure(11.0, stacked * (1.2 + ROW_INCHES * len(shifts)))
    means, moves = figure.subplots(stacked, 3 - stacked, sharey=True)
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
    colours = cell_type_colours(shifts.index)
    for name, moved in (100 * (pairs["after"] - pairs["before"])).groupby(pairs["cell_type"]):
        strip(moves, moved, np.full(len(moved), shifts.index.get_loc(name)), colours[name])
        moves.collections[-1].set_rasterized(len(pairs) > MOST_POINTS / 10)
    moves.set_xlabel("Each sample's shift, in points", fontsize=10)
    for axes in (means, moves):
        name_rows(axes, shifts.index)
    return figure


def _conclusions(table: pd.DataFrame) -> Figure:
    contrasts = list(table.groupby(table.apply(contrast_name, axis=1), sort=False))[:MOST_CONTRASTS]
    figure = new_figure(8.5, 0.4 + sum(0.9 + ROW_INCHES * len(rows) for _, rows in contrasts))
    for axes, (name, rows) in zip(figure.subplots(len(contrasts), squeeze=False).flat, contrasts, strict=True):
        places = np.arange(len(rows))
        sizes = {side: rows[f"effect_size_{side}"].astype(float) for side in SIDES}
        tidy(axes).axvline(0, color=MUTED, linewidth=0.8)
        axes.hlines(places, sizes["before"], sizes["after"], color=MUTED, linewidth=1.2)
        for side, (colour, marker) in SIDES.items():
            fills = np.where(rows[f"q_{side}"].astype(float) < SIGNIFICANCE, colour, "white")
            axes.scatter(sizes[side], places, 36, list(fills), marker=marker, edgecolors=colour, zorder=3)
            axes.scatter([], [], 36, colour, marker=marker, label=side if name == contrasts[0][0] else None)
        name_rows(axes, rows["cell_type"])
        for place in np.flatnonzero(rows["changed"]):
            said = "◂" if narrow.get() else rows["conclusion"].replace(IN_WORDS).iloc[place]
            axes.annotate(said, (1.01, place), xycoords=("axes fraction", "data"), va="center", fontsize=9, color=INK)
        axes.set_xlabel(f"Effect size, {name}\nFilled where q < {SIGNIFICANCE}", fontsize=9)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return figure
