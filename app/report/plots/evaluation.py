"""Figures for evaluations, calibrations and merge searches."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib.typing import LineStyleType

from cellbasis.analysis.evaluation.wording import ERROR_COLUMN
from cellbasis.core.records import Findings
from cellbasis.report.plots.parts import key, label, legend_below, new_axes, panel_grid, row_axes
from cellbasis.report.plots.style import INK, MUTED, PALETTE, cell_type_colours, colours, plain

MOST_PANELS = 24
POOLED_SCORES = {"mean_r": "Mean r of a type", "r": "Pooled r", "rmse": "RMSE (points)"}
TYPE_SCORES = {"r": "r", "concordance": "Concordance", "rmse": "RMSE (points)", "bias": "Bias (points)"}
STAGES = {"before": "Before", "after": "After, on the samples fitted"}
DASHES: tuple[LineStyleType, ...] = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)), (0, (1, 3)))


def accuracy_figures(findings: Findings) -> dict[str, Figure]:
    types, pooled, points = (_with_setup(_percent(findings.tables[name])) for name in ("types", "pooled", "points"))
    if "sizes" in findings.tables:
        return {"sizes": _sizes(_percent(findings.tables["sizes"]))}
    pooled["title"] = pooled["setup"] + "\n" + pooled["cohort"] + np.where(pooled["fitted_on"], " (fitted on)", "")
    points = points.merge(pooled[["setup", "cohort", "title"]])
    if (types := types[types["main"]])["cohort"].nunique() > 1:
        types = types.assign(cell_type=types["cohort"] + ": " + types["cell_type"])
    by_cohort = _scores(pooled, "cohort", POOLED_SCORES, 2.8, "Accuracy in each cohort")
    for axes in by_cohort.axes[:2]:
        axes.set_xlim(right=1.02)
    by_cohort.axes[2].set_xlim(left=0)
    by_type = _scores(types, "cell_type", TYPE_SCORES, 2.2, "Accuracy for each cell type")
    return {"pooled": by_cohort, "types": by_type, "points": _points(points, pooled)}


def platform_bias_figures(findings: Findings) -> dict[str, Figure]:
    medians, mad = findings.tables["medians"], findings.tables["mad"]
    platforms = list(medians["platform"].unique())
    figure, panels = panel_grid(len(mad), 3.0, 1.0 + 0.42 * len(platforms), 2.0, sharex=True, sharey=True)
    palette = colours(medians["method"].unique())
    for axes, row in zip(panels, mad.itertuples(), strict=True):
        fits = medians[medians["basis"] == row.basis]
        _dots(axes, fits, "platform", platforms, "median_fit", "method", palette)
        axes.set_title(plain(f"{row.basis}\nMAD {row.mad:.3f}, p = {row.p:.2g}"), fontsize=10)
        axes.set_xlabel("Median fit (r)")
    return {"platforms": _titled(figure, "How well each platform's samples fit", palette)}


def disease_bias_figures(findings: Findings) -> dict[str, Figure]:
    curves, means = findings.tables["curves"], findings.tables["matrices"]
    states = [state for state in ("healthy", "diseased") if state in set(means["state"])]
    figure, panels = panel_grid(len(states), 3.8, 3.6, sharey=True)
    palette = colours(curves["basis"].unique())
    dashes = dict(zip(curves["method"].unique(), DASHES, strict=False))
    for axes, state in zip(panels, states, strict=True):
        axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8)
        for (basis, method, _), curve in curves[curves["state"] == state].groupby(["basis", "method", "protocol"]):
            x, y = curve["false_positive_rate"], curve["true_positive_rate"]
            axes.plot(x, y, color=palette[basis], linestyle=dashes[method], linewidth=1.2)
        own = means[means["state"] == state]
        keys = {plain(f"{row.basis}: {row.auroc:.2f}"): key(palette[row.basis], "", "-") for row in own.itertuples()}
        axes.legend(keys.values(), keys, title="Mean AUROC", loc="lower right", frameon=False, fontsize=9)
        axes.set(title=state.capitalize(), xlabel="Solid tissue taken for blood")
    panels[0].set_ylabel("Blood recognised")
    methods = {method: key(INK, "", dash) for method, dash in dashes.items()}
    return {"roc": _titled(figure, "Telling blood from solid tissue by the fit", {}, methods)}


def concordance_figures(findings: Findings) -> dict[str, Figure]:
    pairs, kinds = findings.tables["pairs"], list(findings.tables["summary"]["comparison"])
    figure, panels = panel_grid(2, 3.8, 3.1, sharey=True)
    titles = {"r": "All types at once", "mean_r": "Each type across samples"}
    for axes, (measure, title) in zip(panels, titles.items(), strict=True):
        values = [pairs.loc[pairs["comparison"] == kind, measure].dropna() for kind in kinds]
        axes.boxplot(values, tick_labels=kinds, showfliers=False, widths=0.55, medianprops={"color": INK})
        for place, correlations in enumerate(values, start=1):
            spread = np.random.default_rng(0).uniform(-0.2, 0.2, len(correlations))
            axes.scatter(place + spread, correlations, s=8, color=PALETTE[place - 1], alpha=0.5, linewidths=0)
        axes.set_title(title, fontsize=10)
    panels[0].set_ylabel("r between two sets of estimates")
    return {"pairs": _titled(figure, "How far matrices and methods agree", {})}


def calibration_figures(findings: Findings) -> dict[str, Figure]:
    factors = findings.tables["factors"]
    figure, axes = row_axes(factors["cell_type"], 5.5, 1.3)
    shades = np.where(factors["from"].notna(), PALETTE[0], MUTED)
    axes.hlines(range(len(factors)), 1, factors["factor"], color=shades)
    axes.scatter(factors["factor"], range(len(factors)), color=shades, zorder=3)
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.set(xscale="log", xlabel="Factor (grey: not measured)")
    is_narrow = factors["factor"].max() < 8 * factors["factor"].min()
    _plain_log_axis(axes, (1, 1.2, 1.5, 2, 3, 5, 7) if is_narrow else (1, 2, 5))
    _titled(figure, "What each column was multiplied by", {})
    if "accuracy" not in findings.tables:
        return {"factors": figure}
    points, pooled = (_percent(findings.tables[name]) for name in ("points", "accuracy"))
    for table in (points, pooled):
        table["title"] = [STAGES.get(stage, f"On left-out donors ({stage})") for stage in table["stage"]]
    return {"points": _points(points, pooled), "factors": figure}


def merges_figures(findings: Findings) -> dict[str, Figure]:
    merges, palette = findings.tables["merges"], {"merged": PALETTE[0], "members apart": MUTED}
    rows = merges.assign(**{"merged": merges["r"], "members apart": merges["r_apart"]}).melt("cell_type", list(palette))
    figure, axes = new_axes(8, 1.6 + 0.3 * len(merges))
    _dots(axes, rows, "cell_type", list(merges["cell_type"]), "value", "variable", palette)
    axes.set_xlabel("r with measured proportions")
    return {"merges": _titled(figure, "Accuracy of cell types, merged and apart", palette)}


def _percent(table: pd.DataFrame) -> pd.DataFrame:
    fractions = [name for name in table.columns if ERROR_COLUMN.fullmatch(name) or name in ("estimated", "measured")]
    return table.assign(**{name: 100 * table[name] for name in fractions})


def _titled(figure: Figure, title: str, palette: dict[str, str], more: dict[str, Line2D] | None = None) -> Figure:
    """With a key below of the `palette`, and of any `more`."""
    figure.suptitle(title, color=INK, fontsize=12, fontweight="bold")
    if keys := {plain(name): key(colour) for name, colour in palette.items()} | (more or {}):
        legend_below(figure, keys)
    return figure


def _with_setup(table: pd.DataFrame) -> pd.DataFrame:
    parts = ["basis", "method", *(["protocol"] if table.groupby("basis")["protocol"].nunique().max() > 1 else [])]
    return table.assign(setup=table[parts].agg(", ".join, axis=1))


def _scores(table: pd.DataFrame, row: str, scores: dict[str, str], width: float, title: str) -> Figure:
    """A panel for each score, with a dot for each setup in each `row`."""
    rows, palette = list(table[row].unique()), colours(table["setup"].unique())
    height, places = min(60, 1.1 + len(rows) * (0.2 + 0.06 * len(palette))), np.arange(len(rows))
    figure, panels = panel_grid(len(scores), width, height, 2.1, sharey=True)
    for axes, (score, name) in zip(panels, scores.items(), strict=True):
        axes.axvline(0, color=MUTED, linewidth=0.8)
        _dots(axes, table, row, rows, score, "setup", palette)
        if f"baseline_{score}" in table:
            baselines = table.groupby(row)[f"baseline_{score}"].median()[rows]
            axes.vlines(baselines, places - 0.42, places + 0.42, color=INK, linewidth=1.2)
        axes.set_xlabel(name)
    more = {"baseline, with no expression": key(INK, "|", markersize=10)}
    if table["fitted_on"].any():
        more["fitted on this cohort"] = key(INK, fillstyle="none")
    return _titled(figure, title, palette, more)


def _points(points: pd.DataFrame, pooled: pd.DataFrame) -> Figure:
    pooled = pooled.head(MOST_PANELS)
    palette = cell_type_colours(points["cell_type"].unique())
    figure, panels = panel_grid(len(pooled), 3.1, 3.2, 0.6)
    for axes, row in zip(panels, pooled.itertuples(), strict=True):
        panel = points[points["title"] == row.title]
        ends = [min(0, panel["estimated"].min()), panel[["estimated", "measured"]].max(axis=None)]
        axes.plot(ends, ends, color=MUTED, linewidth=0.8)
        axes.scatter(panel["measured"], panel["estimated"], 11, panel["cell_type"].map(palette), lw=0, alpha=0.85)
        axes.set_title(plain(f"{row.title}\nmean r {row.mean_r:.2f}, RMSE {row.rmse:.1f} points"), fontsize=9)
        axes.set(xlabel="Measured (%)", ylabel="Estimated (%)")
    return _titled(figure, "Estimates against cytometry", palette)


def _sizes(sizes: pd.DataFrame) -> Figure:
    parts = sizes.groupby(["matrix", "cohort", "protocol"], sort=False)
    figure, panels = panel_grid(len(parts), 4.2, 3.3, 0.8)
    palette = colours(sizes["method"].unique())
    for axes, ((matrix, cohort, protocol), part) in zip(panels, parts, strict=True):
        for (method, filtered), line in part.sort_values("genes").groupby(["method", "noise_filter"]):
            axes.plot(line["genes"], line["rmse"], "o--" if filtered else "o-", color=palette[method], markersize=3)
        axes.axhline(part["baseline_rmse"].median(), color=MUTED, linewidth=1)
        axes.set_title(plain(f"{matrix} ({protocol}) on {cohort}"), fontsize=10)
        axes.set(xscale="log", xlabel="Genes in the matrix", ylabel="RMSE (points)", ylim=(0, None))
        _plain_log_axis(axes)
    more = {"baseline": key(MUTED, "", "-")}
    if sizes["noise_filter"].any():
        more["noise filtered"] = key(INK, "", "--")
    return _titled(figure, "Error by the size of the matrix", palette, more)


def _dots(
    axes: Axes, table: pd.DataFrame, row: str, rows: list[str], value: str, series: str, palette: dict[str, str]
) -> None:
    """A row of dots for each of `rows`, with intervals where the table has them. Hollow where a matrix was fitted."""
    places = {name: place for place, name in enumerate(rows)}
    for number, (name, colour) in enumerate(palette.items()):
        dots = table[table[series] == name]
        y = dots[row].map(places).to_numpy(dtype=float) + 0.7 * ((number + 0.5) / len(palette) - 0.5)
        if f"{value}_low" in dots:
            axes.hlines(y, dots[f"{value}_low"], dots[f"{value}_high"], color=colour, linewidth=1)
        fills = np.where(dots["fitted_on"], "white", colour) if "fitted_on" in dots else colour
        axes.scatter(dots[value], y, s=18, facecolors=fills, edgecolors=colour, zorder=3)
    for place in range(0, len(rows), 2):
        axes.axhspan(place - 0.5, place + 0.5, color=MUTED, alpha=0.1, linewidth=0)
    axes.set_yticks(range(len(rows)), [label(name, 60) for name in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)


def _plain_log_axis(axes: Axes, steps: Sequence[float] = (1, 2, 5)) -> None:
    axes.xaxis.set_major_locator(LogLocator(subs=steps))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
