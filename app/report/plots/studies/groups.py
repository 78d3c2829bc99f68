"""Each sample's proportions by group: box plots with paired lines, time courses, or trends with an outcome."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cellbasis.analysis.studies.model import INTERACTION
from cellbasis.analysis.studies.result import SIGNIFICANCE
from cellbasis.analysis.studies.sheet import in_order
from cellbasis.core.records import Findings
from cellbasis.report.plots.rows import label, percent_tick
from cellbasis.report.plots.studies.effects import CAUTION, effects_figure, panel_grid, q_text, type_title
from cellbasis.report.plots.style import INK, MUTED, cell_type_colours

MANY_POINTS = 150
FEWEST_IN_BOX = 5
"""A smaller group has no quartiles worth drawing, and shows only its median."""
LOOKS: tuple[tuple[str, Any], ...] = (("o", "-"), ("s", "--"), ("^", ":"), ("D", "-."))


def comparison_figures(findings: Findings) -> dict[str, Figure]:
    """Only the types that were tested are drawn: an estimate that the genes cannot support is no finding."""
    tests = findings.table.dropna(subset="difference")
    if tests.empty:
        return {}
    effects = {"differences": effects_figure(tests)}
    return {"groups": _samples_figure(findings, tests)} | effects if "proportions" in findings.tables else effects


def _samples_figure(findings: Findings, tests: pd.DataFrame) -> Figure:
    samples = findings.tables["samples"].set_index("sample")
    shares = findings.tables["proportions"].set_index("sample").loc[samples.index, tests["cell_type"].unique()]
    over_time, continuous = "time" in samples, bool(samples["group"].dtype == float)
    if continuous and over_time:
        high = samples["group"] > samples["group"].median()
        halves = np.where(high, f"higher {tests['group'].iloc[0]}", f"lower {tests['group'].iloc[0]}")
        samples = samples.assign(group=halves)
    across = samples["time" if over_time else "group"]
    width = 1.9 if across.dtype == float else float(np.clip(1.1 + 0.3 * across.nunique(), 1.9, 3.6))
    figure, panels = panel_grid(len(shares.columns), width, 2.0)
    colours = cell_type_colours(shares)
    for axes, name in zip(panels, shares, strict=True):
        points = samples.assign(share=shares[name]).dropna(subset="share")
        if over_time:
            _time_course(axes, points, colours[name])
        elif continuous:
            _trend(axes, points, colours[name])
        else:
            _boxes(axes, points, colours[name])
        rows = tests[tests["cell_type"] == name]
        type_title(axes, rows.iloc[0], _detail(rows), (rows["q"] < SIGNIFICANCE).any())
        axes.yaxis.set_major_formatter(percent_tick)
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.tick_params(labelsize=8)
        if points["share"].abs().max() == 0:
            axes.set_ylim(-0.001, 0.01)
    footer = [label(getattr(findings, "question", "") or tests["group"].iloc[0] * continuous, 60)]
    footer += [CAUTION] * int((tests["caution"] != "").any())
    figure.supxlabel("\n".join(filter(None, footer)), fontsize=9, color=INK)
    figure.supylabel("Estimated share", fontsize=10, color=INK)
    if over_time:
        _group_legend(figure, samples["group"].unique())
    return figure


def _detail(rows: pd.DataFrame) -> str:
    if "term" not in rows:
        return q_text(rows["q"].min()) + " (lowest)" * int(rows["q"].count() > 1)
    changes = rows["term"] == INTERACTION
    return f"level: {q_text(rows.loc[~changes, 'q'].min())}\nchange: {q_text(rows.loc[changes, 'q'].min())}"


def _dots(axes: Axes, x: np.ndarray, y: pd.Series, colour: str, marker: str = "o") -> None:
    many = len(x) > MANY_POINTS
    look = {"s": 4, "alpha": 0.5, "linewidths": 0} if many else {"s": 13, "alpha": 0.9, "linewidths": 0.3}
    axes.scatter(x, y, color=colour, marker=marker, edgecolors=INK, zorder=3, rasterized=many, **look)  # type: ignore[arg-type]


def _subject_lines(axes: Axes, points: pd.DataFrame, x: np.ndarray, colour: str) -> None:
    if "subject" in points:
        paths = points.assign(x=x).sort_values("x").groupby("subject")[["x", "share"]]
        lines = [path.to_numpy() for _, path in paths]
        many = len(x) > MANY_POINTS
        axes.add_collection(
            LineCollection(lines, colors=colour, linewidths=0.6, alpha=0.25 if many else 0.7, rasterized=many)
        )


def _name_ticks(axes: Axes, names: list[str]) -> None:
    slanted = len(names) * max(map(len, names)) > 20
    texts = [label(name, 18) for name in names]
    axes.set_xticks(range(len(names)), texts, rotation=35 * slanted, ha="right" if slanted else "center")
    axes.set_xlim(-0.5, len(names) - 0.5)


def _boxes(axes: Axes, points: pd.DataFrame, colour: str) -> None:
    groups = pd.Index(points["group"].unique())
    places = groups.get_indexer(points["group"])
    line = {"color": INK, "linewidth": 0.8}
    values = [points.loc[points["group"] == group, "share"] for group in groups]
    axes.boxplot(
        [shares if len(shares) >= FEWEST_IN_BOX else [shares.median()] for shares in values],
        positions=range(len(groups)),
        widths=0.6,
        showfliers=False,
        showcaps=False,
        patch_artist=True,
        boxprops={"facecolor": (colour, 0.25), "edgecolor": INK, "linewidth": 0.8},
        medianprops=line | {"linewidth": 1.5},
        whiskerprops=line,
    )
    subjects = pd.factorize(points.get("subject", points.index))[0]
    x = places + np.random.default_rng(0).uniform(-0.16, 0.16, subjects.max() + 1)[subjects]
    _subject_lines(axes, points, x, colour)
    _dots(axes, x, points["share"], colour)
    _name_ticks(axes, list(groups))


def _trend(axes: Axes, points: pd.DataFrame, colour: str) -> None:
    x = points["group"].to_numpy()
    _dots(axes, x, points["share"], colour)
    ends = np.array([x.min(), x.max()])
    axes.plot(ends, np.polyval(np.polyfit(x, points["share"], 1), ends), color=INK, linewidth=1.2)
    axes.xaxis.set_major_locator(MaxNLocator(4))


def _time_course(axes: Axes, points: pd.DataFrame, colour: str) -> None:
    """The reference is grey. Thin lines are subjects, and thick ones the groups' means."""
    numeric = points["time"].dtype == float
    times = [] if numeric else in_order(points["time"])
    points = points.assign(x=points["time"] if numeric else pd.Index(times).get_indexer(points["time"]))
    groups = points["group"].unique()
    for place, (group, (marker, dashes)) in enumerate(zip(groups, cycle(LOOKS), strict=False)):
        members, shade = points[points["group"] == group], colour if place else MUTED
        shift = 0.0 if numeric else 0.3 * ((place + 0.5) / len(groups) - 0.5)
        x = members["x"].to_numpy() + shift
        _subject_lines(axes, members, x, shade)
        _dots(axes, x, members["share"], shade, marker)
        means = members.groupby("x")["share"].mean()
        if numeric and len(means) > 1:
            means[:] = np.polyval(np.polyfit(x, members["share"], 1), means.index)
        axes.plot(means.index + shift, means, color=INK, linestyle=dashes, linewidth=1.5, zorder=4)
    if times:
        _name_ticks(axes, times)


def _group_legend(figure: Figure, groups: np.ndarray) -> None:
    handles = [
        Line2D(
            [],
            [],
            color=INK,
            linestyle=dashes,
            marker=marker,
            markerfacecolor="white" if place else MUTED,
            label=label(group),
        )
        for place, (group, (marker, dashes)) in enumerate(zip(groups, cycle(LOOKS), strict=False))
    ]
    figure.legend(
        handles=handles,
        loc="outside upper center",
        ncols=min(len(groups), 3),
        frameon=False,
        handlelength=3.5,
        fontsize=9,
    )
