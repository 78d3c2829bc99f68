"""Each sample's proportions by group: box plots with paired lines, time courses, or trends with an outcome."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from cellbasis.analysis.studies.gates import RATIO
from cellbasis.analysis.studies.model import GROUP, INTERACTION, TIME
from cellbasis.analysis.studies.result import SIGNIFICANCE
from cellbasis.analysis.studies.sheet import plain_column
from cellbasis.core.records import Findings
from cellbasis.report.plots.effects import CAUTION, effects_figure, q_text, type_title, with_parents
from cellbasis.report.plots.parts import key, label, outlined, panel_grid, percent_tick
from cellbasis.report.plots.style import INK, MUTED, levels, narrow

MANY_POINTS = 150
FEWEST_IN_BOX = 5
"""A smaller group has no quartiles worth drawing, and shows only its median."""
MOST_NAMED_SUBJECTS = 12
OUTLYING = 8
"""A sample this many times the median would flatten the others, so its panel gets a log scale."""
BOXES: dict[str, Any] = {
    "showfliers": False,
    "showcaps": False,
    "boxprops": {"edgecolor": INK, "linewidth": 0.8},
    "medianprops": {"color": INK, "linewidth": 1.5},
    "whiskerprops": {"color": INK, "linewidth": 0.8},
}
Looks = dict[str, tuple[str, str, Any]]
LOOKS: tuple[tuple[str, str, Any], ...] = (
    ("#FFFFFF", "o", "--"),
    ("#0B4F8A", "s", "-"),
    ("#E69F00", "^", ":"),
    ("#009E73", "D", "-."),
    ("#CC79A7", "v", (0, (5, 1))),
)
"""Each group's fill, marker and line, the reference first. They differ in lightness and shape, as well as in hue."""


def comparison_figures(findings: Findings) -> dict[str, Figure]:
    """Only the types that were tested are drawn: an estimate that the genes cannot support is no finding."""
    tests = with_parents(findings.table.dropna(subset="difference"))
    if tests.empty:
        return {}
    effects = {"differences": effects_figure(tests)}
    return {"groups": _samples_figure(findings, tests)} | effects if "proportions" in findings.tables else effects


def _samples_figure(findings: Findings, tests: pd.DataFrame) -> Figure:
    samples = findings.tables["samples"].set_index("sample")
    shares = findings.tables["proportions"].set_index("sample").loc[samples.index, tests["cell_type"].unique()]
    over_time, continuous = "time" in samples, bool(samples["group"].dtype == float)
    if continuous and over_time:
        high, outcome = samples["group"] > samples["group"].median(), plain_column(tests["group"].iloc[0])
        samples = samples.assign(group=np.where(high, f"higher {outcome}", f"lower {outcome}"))
    across, is_alone = samples["time" if over_time else "group"], len(shares.columns) == 1
    width = 1.9 if across.dtype == float else float(np.clip(1.1 + 0.3 * across.nunique(), 1.9, 3.6))
    figure, panels = panel_grid(len(shares.columns), width, 2.8 if is_alone else 2.0 + 0.2 * over_time)
    looks = dict(zip(samples["group"].unique(), cycle(LOOKS), strict=False))
    for axes, name in zip(panels, shares, strict=True):
        points = samples.assign(share=shares[name]).dropna(subset="share")
        if over_time:
            _time_course(axes, points, looks, is_alone)
        elif continuous:
            _trend(axes, points)
        else:
            _boxes(axes, points, looks)
        rows = tests[tests["cell_type"] == name]
        type_title(axes, rows.iloc[0], _detail(rows), (rows["q"] < SIGNIFICANCE).any())
        axes.yaxis.set_major_locator(MaxNLocator(4))
        if (points["share"] > 0).all() and points["share"].max() > OUTLYING * points["share"].median():
            axes.set_yscale("log")
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter("{x:g}" if rows["share_of"].iloc[0] == RATIO else percent_tick)
        axes.tick_params(labelsize=8)
    footer = [label(plain_column(tests["group"].iloc[0]), 60)] * (continuous and not over_time)
    footer += [CAUTION] * int((tests["caution"] != "").any())
    # The key goes in the blank lines.
    figure.supxlabel("\n".join(footer) + "\n" * over_time * (1 + (len(looks) + 1) // 2), fontsize=9, color=INK)
    kinds = sorted({"ratio" if parent == RATIO else "share" for parent in tests["share_of"]}, reverse=True)
    figure.supylabel(f"Estimated {' or '.join(kinds)}", fontsize=10, color=INK)
    if over_time:
        keys = [key(INK, mark, dashes, mfc=fill) for fill, mark, dashes in looks.values()]
        look: dict[str, Any] = {"frameon": False, "handlelength": 3.5, "fontsize": 9, "ncols": 3 - narrow()}
        figure.legend(keys, map(label, looks), loc="outside lower center", **look)
    return figure


def _detail(rows: pd.DataFrame) -> str:
    if "term" not in rows:
        return q_text(rows["q"].min()) + " (lowest)" * int(rows["q"].count() > 1)
    lowest = rows.groupby("term")["q"].min()
    words = {GROUP: "groups", TIME: "time", INTERACTION: "groups × time"}
    return "\n".join(f"{word}: {q_text(lowest[term])}" for term, word in words.items() if term in lowest)


def _dots(axes: Axes, x: np.ndarray, y: pd.Series, colour: str, marker: str = "o") -> None:
    size, edge, alpha = (5, 0.2, 0.6) if len(x) > MANY_POINTS else (14, 0.5, 0.9)
    outlined(axes, x, y, size, colour, edge, marker=marker, alpha=alpha, rasterized=len(x) > MANY_POINTS)


def _subject_lines(axes: Axes, points: pd.DataFrame, x: np.ndarray) -> None:
    if "subject" in points:
        paths = points.assign(x=x).sort_values("x").groupby("subject")[["x", "share"]]
        lines = LineCollection([path.to_numpy() for _, path in paths], colors=MUTED, linewidths=0.6)
        axes.add_collection(lines).set(alpha=0.25 if len(x) > MANY_POINTS else 0.8, rasterized=len(x) > MANY_POINTS)


def name_ticks(axes: Axes, names: list[str]) -> None:
    slanted = len(names) * max(map(len, names)) > 20
    texts = [label(name, 18) for name in names]
    axes.set_xticks(range(len(names)), texts, rotation=35 * slanted, ha="right" if slanted else "center")
    axes.set_xlim(-0.5, len(names) - 0.5)


def _boxes(axes: Axes, points: pd.DataFrame, looks: Looks) -> None:
    groups = pd.Index(points["group"].unique())
    places = groups.get_indexer(points["group"])
    values = [points.loc[points["group"] == group, "share"] for group in groups]
    boxed = [shares if len(shares) >= FEWEST_IN_BOX else [shares.median()] for shares in values]
    drawn = axes.boxplot(boxed, positions=range(len(groups)), widths=0.6, patch_artist=True, **BOXES)
    subjects = pd.factorize(points.get("subject", points.index))[0]
    x = places + np.random.default_rng(0).uniform(-0.16, 0.16, subjects.max() + 1)[subjects]
    _subject_lines(axes, points, x)
    for place, (group, box) in enumerate(zip(groups, drawn["boxes"], strict=True)):
        fill, marker, _ = looks[group]
        box.set_facecolor((fill, 0.3))
        _dots(axes, x[places == place], values[place], fill, marker)
    name_ticks(axes, list(groups))


def _trend(axes: Axes, points: pd.DataFrame) -> None:
    x = points["group"].to_numpy()
    _dots(axes, x, points["share"], LOOKS[1][0])
    ends = np.array([x.min(), x.max()])
    axes.plot(ends, np.polyval(np.polyfit(x, points["share"], 1), ends), color=INK, linewidth=1.2)
    axes.xaxis.set_major_locator(MaxNLocator(4))


def _time_course(axes: Axes, points: pd.DataFrame, looks: Looks, is_alone: bool) -> None:
    """Thin lines are subjects, named if they are few and the panel is alone. Thick ones are means."""
    numeric = points["time"].dtype == float
    times = [] if numeric else levels(points["time"])
    points = points.assign(x=points["time"] if numeric else pd.Index(times).get_indexer(points["time"]))
    for place, (group, (fill, marker, dashes)) in enumerate(looks.items()):
        members = points[points["group"] == group]
        shift = 0.0 if numeric else 0.3 * ((place + 0.5) / len(looks) - 0.5)
        x = members["x"].to_numpy() + shift
        _subject_lines(axes, members, x)
        _dots(axes, x, members["share"], fill, marker)
        means = members.groupby("x")["share"].mean()
        if numeric and len(means) > 1:
            means[:] = np.polyval(np.polyfit(x, members["share"], 1), means.index)
        axes.plot(means.index + shift, means, color=INK, linestyle=dashes, linewidth=1.5, zorder=4)
    if times:
        name_ticks(axes, times)
    if is_alone and "subject" in points and points["subject"].nunique() <= MOST_NAMED_SUBJECTS:
        ends = points.sort_values("x").groupby("subject").last().sort_values("share")
        for height, (name, end) in zip(np.linspace(0.03, 0.97, len(ends)), ends.iterrows(), strict=True):
            lead = {"arrowstyle": "-", "color": MUTED, "linewidth": 0.4, "linestyle": ":", "relpos": (0, 0.5)}
            spot = (end["x"] + 0.1 * (not numeric), end["share"])
            axes.annotate(label(name, 12), spot, (1.02, height), textcoords="axes fraction", size=7, arrowprops=lead)
