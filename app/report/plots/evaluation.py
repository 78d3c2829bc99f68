"""Figures for evaluations, calibrations and merge searches."""

from collections.abc import Callable, Sequence
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib.typing import LineStyleType

from cellbasis.analysis.evaluation.wording import ERROR_COLUMN
from cellbasis.core.records import Findings
from cellbasis.report.plots.style import (
    INK,
    MUTED,
    PALETTE,
    cell_type_colours,
    colours,
    narrow,
    new_figure,
    plain,
    tidy,
)

MOST_PANELS = 24
STAGES = {"before": "Before", "after": "After, on the samples fitted"}
DASHES: tuple[LineStyleType, ...] = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)), (0, (1, 3)))


def accuracy_figures(findings: Findings) -> dict[str, Figure]:
    types, pooled, points = (_with_setup(_percent(findings.tables[name])) for name in ("types", "pooled", "points"))
    if "sizes" in findings.tables:
        return {"sizes": _sizes(_percent(findings.tables["sizes"]))}
    pooled["title"] = pooled["setup"] + "\n" + pooled["cohort"] + np.where(pooled["fitted_on"], " (fitted on)", "")
    points = points.merge(pooled[["setup", "cohort", "title"]])
    return {"pooled": _pooled(pooled), "types": _types(types[types["main"]]), "points": _points(points, pooled)}


def platform_bias_figures(findings: Findings) -> dict[str, Figure]:
    medians, mad = findings.tables["medians"], findings.tables["mad"]
    platforms = list(medians["platform"].unique())
    figure, panels = _panels(len(mad), 3.2, 1.3 + 0.42 * len(platforms), extra_width=2.0, sharex=True, sharey=True)
    palette = colours(medians["method"].unique())
    for axes, row in zip(panels, mad.itertuples(), strict=True):
        fits = medians[medians["basis"] == row.basis]
        _dots(axes, fits, "platform", platforms, "median_fit", "method", palette)
        axes.set_title(plain(f"{row.basis}\nMAD {row.mad:.3f}, p = {row.p:.2g}"), fontsize=10)
        axes.set_xlabel("Median fit (r)")
    _legend(figure, palette)
    return {"platforms": _titled(figure, "How well each platform's samples fit")}


def disease_bias_figures(findings: Findings) -> dict[str, Figure]:
    curves, means = findings.tables["curves"], findings.tables["matrices"]
    states = [state for state in ("healthy", "diseased") if state in set(means["state"])]
    figure, panels = _panels(len(states), 3.8, 3.9, sharey=True)
    palette = colours(curves["basis"].unique())
    dashes = dict(zip(curves["method"].unique(), DASHES, strict=False))
    for axes, state in zip(panels, states, strict=True):
        axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8)
        for (basis, method, _), curve in curves[curves["state"] == state].groupby(["basis", "method", "protocol"]):
            x, y = curve["false_positive_rate"], curve["true_positive_rate"]
            axes.plot(x, y, color=palette[basis], linestyle=dashes[method], linewidth=1.2)
        handles = [
            Line2D([], [], color=palette[row.basis], label=plain(f"{row.basis}: {row.auroc:.2f}"))
            for row in means[means["state"] == state].itertuples()
        ]
        axes.legend(handles=handles, title="Mean AUROC", loc="lower right", frameon=False, fontsize=9, title_fontsize=9)
        axes.set(title=state.capitalize(), xlabel="Solid tissue taken for blood")
    panels[0].set_ylabel("Blood recognised")
    handles = [Line2D([], [], color=INK, linestyle=dash, label=method) for method, dash in dashes.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False, fontsize=9)
    return {"roc": _titled(figure, "Telling blood from solid tissue by the fit")}


def concordance_figures(findings: Findings) -> dict[str, Figure]:
    pairs, kinds = findings.tables["pairs"], list(findings.tables["summary"]["comparison"])
    figure, panels = _panels(2, 3.8, 3.4, sharey=True)
    titles = {"r": "All types at once", "mean_r": "Each type across samples"}
    for axes, (measure, title) in zip(panels, titles.items(), strict=True):
        values = [pairs.loc[pairs["comparison"] == kind, measure].dropna() for kind in kinds]
        axes.boxplot(values, tick_labels=kinds, showfliers=False, widths=0.55, medianprops={"color": INK})
        for place, correlations in enumerate(values, start=1):
            spread = np.random.default_rng(0).uniform(-0.2, 0.2, len(correlations))
            axes.scatter(place + spread, correlations, s=8, color=PALETTE[place - 1], alpha=0.5, linewidths=0)
        axes.set_title(title, fontsize=10)
    panels[0].set_ylabel("r between two sets of estimates")
    return {"pairs": _titled(figure, "How far matrices and methods agree")}


def calibration_figures(findings: Findings) -> dict[str, Figure]:
    factors = findings.tables["factors"]
    figure = new_figure(5.5, 1 + 0.24 * len(factors))
    axes = tidy(figure.subplots())
    shades = np.where(factors["from"].notna(), PALETTE[0], MUTED)
    axes.hlines(range(len(factors)), 1, factors["factor"], color=shades)
    axes.scatter(factors["factor"], range(len(factors)), color=shades, zorder=3)
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.set_yticks(range(len(factors)), map(plain, factors["cell_type"]))
    axes.set(xscale="log", xlabel="Factor (grey: not measured)", ylim=(len(factors) - 0.4, -0.6))
    is_narrow = factors["factor"].max() < 8 * factors["factor"].min()
    _plain_log_axis(axes, (1, 1.2, 1.5, 2, 3, 5, 7) if is_narrow else (1, 2, 5))
    _titled(figure, "What each column was multiplied by")
    if "accuracy" not in findings.tables:
        return {"factors": figure}
    points, pooled = (_percent(findings.tables[name]) for name in ("points", "accuracy"))
    for table in (points, pooled):
        table["title"] = [STAGES.get(stage, f"On left-out donors ({stage})") for stage in table["stage"]]
    return {"points": _points(points, pooled), "factors": figure}


def merge_figures(findings: Findings) -> dict[str, Figure]:
    merges = findings.tables["merges"]
    labels = [name if len(name) < 60 else f"{name[:57]}…" for name in merges["cell_type"]]
    rows = pd.DataFrame({"merged": merges["r"], "members apart": merges["r_apart"]}).stack().reset_index()
    figure = new_figure(8, 1.3 + 0.3 * len(merges))
    axes = tidy(figure.subplots())
    palette = {"merged": PALETTE[0], "members apart": MUTED}
    _dots(axes, rows.set_axis(["row", "kind", "r"], axis=1), "row", list(merges.index), "r", "kind", palette)
    axes.set_yticks(range(len(merges)), map(plain, labels))
    axes.set_xlabel("r with measured proportions")
    _legend(figure, palette)
    return {"merges": _titled(figure, "Accuracy of cell types, merged and apart")}


FIGURES: dict[str, Callable[[Findings], dict[str, Figure]]] = {
    "accuracy": accuracy_figures,
    "platform-bias": platform_bias_figures,
    "disease-bias": disease_bias_figures,
    "concordance": concordance_figures,
    "calibration": calibration_figures,
    "merges": merge_figures,
}


def _percent(table: pd.DataFrame) -> pd.DataFrame:
    fractions = [name for name in table.columns if ERROR_COLUMN.fullmatch(name) or name in ("estimated", "measured")]
    return table.assign(**{name: 100 * table[name] for name in fractions})


def _titled(figure: Figure, title: str) -> Figure:
    figure.set_figheight(figure.get_figheight() + 0.3)
    figure.suptitle(title, color=INK, fontsize=12, fontweight="bold")
    return figure


def _with_setup(table: pd.DataFrame) -> pd.DataFrame:
    parts = ["basis", "method", *(["protocol"] if table.groupby("basis")["protocol"].nunique().max() > 1 else [])]
    return table.assign(setup=table[parts].agg(", ".join, axis=1))


def _pooled(pooled: pd.DataFrame) -> Figure:
    cohorts, palette = list(pooled["cohort"].unique()), colours(pooled["setup"].unique())
    figure, panels = _panels(3, 2.8, 1.4 + len(cohorts) * (0.3 + 0.09 * len(palette)), extra_width=1.5, sharey=True)
    titles = {"mean_r": "Mean r of a type", "r": "Pooled r", "rmse": "RMSE (points)"}
    for axes, (measure, title) in zip(panels, titles.items(), strict=True):
        _dots(axes, pooled, "cohort", cohorts, measure, "setup", palette)
        _baseline(axes, pooled, "cohort", cohorts, measure)
        axes.set_xlabel(title)
    for axes in panels[:2]:
        axes.set_xlim(min(0, axes.get_xlim()[0]), 1.02)
    panels[2].set_xlim(left=0)
    _legend(figure, palette, _accuracy_key(pooled))
    return _titled(figure, "Accuracy in each cohort")


def _types(types: pd.DataFrame) -> Figure:
    if types["cohort"].nunique() > 1:
        types = types.assign(cell_type=types["cohort"] + ": " + types["cell_type"])
    names, palette = list(types["cell_type"].unique()), colours(types["setup"].unique())
    height = min(60, 1.4 + len(names) * (0.2 + 0.06 * len(palette)))
    figure, panels = _panels(4, 2.2, height, extra_width=2.5, sharey=True)
    titles = {"r": "r", "concordance": "Concordance", "rmse": "RMSE (points)", "bias": "Bias (points)"}
    for axes, (measure, title) in zip(panels, titles.items(), strict=True):
        axes.axvline(0, color=MUTED, linewidth=0.8)
        _dots(axes, types, "cell_type", names, measure, "setup", palette)
        _baseline(axes, types, "cell_type", names, measure)
        axes.set_xlabel(title)
    _legend(figure, palette, _accuracy_key(types))
    return _titled(figure, "Accuracy for each cell type")


def _points(points: pd.DataFrame, pooled: pd.DataFrame) -> Figure:
    pooled = pooled.head(MOST_PANELS)
    palette = cell_type_colours(points["cell_type"].unique())
    figure, panels = _panels(len(pooled), 3.1, 3.4, extra_width=0.6)
    for axes, row in zip(panels, pooled.itertuples(), strict=True):
        panel = points[points["title"] == row.title]
        ends = [min(0, panel["estimated"].min()), panel[["estimated", "measured"]].max(axis=None)]
        axes.plot(ends, ends, color=MUTED, linewidth=0.8)
        axes.scatter(
            panel["measured"], panel["estimated"], s=11, c=panel["cell_type"].map(palette), linewidths=0, alpha=0.85
        )
        axes.set_title(plain(f"{row.title}\nmean r {row.mean_r:.2f}, RMSE {row.rmse:.1f} points"), fontsize=9)
        axes.set(xlabel="Measured (%)", ylabel="Estimated (%)")
    _legend(figure, palette)
    return _titled(figure, "Estimates against cytometry")


def _sizes(sizes: pd.DataFrame) -> Figure:
    parts = sizes.groupby(["matrix", "cohort", "protocol"], sort=False)
    figure, panels = _panels(len(parts), 4.2, 3.6, extra_width=0.8)
    palette = colours(sizes["method"].unique())
    for axes, ((matrix, cohort, protocol), part) in zip(panels, parts, strict=True):
        for (method, filtered), line in part.sort_values("genes").groupby(["method", "noise_filter"]):
            axes.plot(line["genes"], line["rmse"], "o--" if filtered else "o-", color=palette[method], markersize=3)
        axes.axhline(part["baseline_rmse"].median(), color=MUTED, linewidth=1)
        axes.set_title(plain(f"{matrix} ({protocol}) on {cohort}"), fontsize=10)
        axes.set(xscale="log", xlabel="Genes in the matrix", ylabel="RMSE (points)", ylim=(0, None))
        _plain_log_axis(axes)
    key = [Line2D([], [], color=MUTED, label="baseline")]
    if sizes["noise_filter"].any():
        key.append(Line2D([], [], color=INK, linestyle="--", label="noise filtered"))
    _legend(figure, palette, key)
    return _titled(figure, "Error by the size of the matrix")


def _panels(
    count: int, width: float, height: float, extra_width: float = 0, sharex: bool = False, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    columns = 1 if narrow.get() else min(count, 4)
    rows = ceil(count / columns)
    figure = new_figure(width * columns + extra_width, height * rows)
    panels = list(figure.subplots(rows, columns, squeeze=False, sharex=sharex, sharey=sharey).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, [tidy(axes) for axes in panels[:count]]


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
    axes.set_yticks(range(len(rows)), map(plain, rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)


def _baseline(axes: Axes, table: pd.DataFrame, row: str, rows: list[str], measure: str) -> None:
    if f"baseline_{measure}" in table:
        places = np.arange(len(rows))
        values = table.groupby(row)[f"baseline_{measure}"].median()[rows]
        axes.vlines(values, places - 0.42, places + 0.42, color=INK, linewidth=1.2)


def _accuracy_key(table: pd.DataFrame) -> list[Line2D]:
    key = [Line2D([], [], color=INK, marker="|", markersize=10, linestyle="", label="baseline, with no expression")]
    if table["fitted_on"].any():
        key.append(Line2D([], [], color=INK, marker="o", fillstyle="none", linestyle="", label="fitted on this cohort"))
    return key


def _handles(palette: dict[str, str]) -> list[Line2D]:
    return [
        Line2D([], [], color=colour, marker="o", linestyle="", label=plain(name)) for name, colour in palette.items()
    ]


def _legend(figure: Figure, palette: dict[str, str], more: Sequence[Line2D] = ()) -> None:
    handles = [*_handles(palette), *more]
    widest = max(len(str(handle.get_label())) for handle in handles)
    columns = max(1, int(figure.get_figwidth() / (0.7 + 0.07 * widest)))
    figure.set_figheight(figure.get_figheight() + 0.2 * ceil(len(handles) / columns))
    figure.legend(handles=handles, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)


def _plain_log_axis(axes: Axes, steps: Sequence[float] = (1, 2, 5)) -> None:
    axes.xaxis.set_major_locator(LogLocator(subs=steps))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
