"""Figures for the analyses of a study: samples by group, forest and volcano plots, and findings under two matrices."""

import textwrap
from collections.abc import Mapping
from itertools import cycle
from math import isnan
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter
from scipy.special import ndtri

from cellbasis.analysis.studies.gates import ALL_CELLS, RATIO, is_subset
from cellbasis.analysis.studies.impact import IN_WORDS
from cellbasis.analysis.studies.model import GROUP, INTERACTION, TIME
from cellbasis.analysis.studies.result import SIGNIFICANCE
from cellbasis.analysis.studies.sheet import plain_column
from cellbasis.core.records import Findings
from cellbasis.report.plots import parts
from cellbasis.report.plots.parts import label
from cellbasis.report.plots.style import INK, LOOKS, MUTED, PALETTE, cell_type_colours, levels, narrow, new_figure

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
MOST_CONTRASTS = 12
TITLE_LETTERS = 22
CAUTION = "* a less certain estimate"
INTERVAL = "{0.effect_size:z.2f} [{0.low:z.2f}, {0.high:z.2f}]"
NAMED_GENES = 6
MOST_ANALYSES = 40
SIDES = {"before": (MUTED, "s"), "after": (INK, "o")}


def comparison_figures(findings: Findings) -> dict[str, Figure]:
    """Only the types that were tested are drawn: an estimate that the genes cannot support is no finding."""
    tests = _with_parents(findings.table.dropna(subset="difference"))
    if tests.empty:
        return {}
    is_share = tests["share_of"] != RATIO
    if "p_plain" in tests or not is_share.any():
        effects = {"differences": _by_type(tests, "difference", "Log2 fold change")}
    else:  # a ratio's difference is not in points
        points = tests.assign(**{name: tests[name] * 100 for name in ("difference", "low", "high")})[is_share]
        effects = {"differences": _by_type(points, "difference", "Difference in points")}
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
    figure, panels = parts.panel_grid(len(shares.columns), width, 2.8 if is_alone else 2.0 + 0.2 * over_time)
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
        _type_title(axes, rows.iloc[0], _detail(rows), (rows["q"] < SIGNIFICANCE).any())
        axes.yaxis.set_major_locator(MaxNLocator(4))
        if (points["share"] > 0).all() and points["share"].max() > OUTLYING * points["share"].median():
            axes.set_yscale("log")
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter("{x:g}" if rows["share_of"].iloc[0] == RATIO else parts.percent_tick)
        axes.tick_params(labelsize=8)
    footer = [label(plain_column(tests["group"].iloc[0]), 60)] * (continuous and not over_time)
    footer += [CAUTION] * int((tests["caution"] != "").any())
    # The key goes in the blank lines.
    figure.supxlabel("\n".join(footer) + "\n" * over_time * (1 + (len(looks) + 1) // 2), fontsize=9, color=INK)
    kinds = sorted({"ratio" if parent == RATIO else "share" for parent in tests["share_of"]}, reverse=True)
    figure.supylabel(f"Estimated {' or '.join(kinds)}", fontsize=10, color=INK)
    if over_time:
        keys = [parts.key(INK, mark, dashes, mfc=fill) for fill, mark, dashes in looks.values()]
        look: dict[str, Any] = {"frameon": False, "handlelength": 3.5, "fontsize": 9, "ncols": 3 - narrow()}
        figure.legend(keys, map(label, looks), loc="outside lower center", **look)
    return figure


def _detail(rows: pd.DataFrame) -> str:
    if "term" not in rows:
        return _q_text(rows["q"].min()) + " (lowest)" * int(rows["q"].count() > 1)
    lowest = rows.groupby("term")["q"].min()
    words = {GROUP: "groups", TIME: "time", INTERACTION: "groups × time"}
    return "\n".join(f"{word}: {_q_text(lowest[term])}" for term, word in words.items() if term in lowest)


def _dots(axes: Axes, x: np.ndarray, y: pd.Series, colour: str, marker: str = "o") -> None:
    size, edge, alpha = (5, 0.2, 0.6) if len(x) > MANY_POINTS else (14, 0.5, 0.9)
    parts.outlined(axes, x, y, size, colour, edge, marker=marker, alpha=alpha, rasterized=len(x) > MANY_POINTS)


def _subject_lines(axes: Axes, points: pd.DataFrame, x: np.ndarray) -> None:
    if "subject" in points:
        paths = points.assign(x=x).sort_values("x").groupby("subject")[["x", "share"]]
        lines = LineCollection([path.to_numpy() for _, path in paths], colors=MUTED, linewidths=0.6)
        axes.add_collection(lines).set(alpha=0.25 if len(x) > MANY_POINTS else 0.8, rasterized=len(x) > MANY_POINTS)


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
    parts.name_ticks(axes, list(groups))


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
        parts.name_ticks(axes, times)
    if is_alone and "subject" in points and points["subject"].nunique() <= MOST_NAMED_SUBJECTS:
        ends = points.sort_values("x").groupby("subject").last().sort_values("share")
        for height, (name, end) in zip(np.linspace(0.03, 0.97, len(ends)), ends.iterrows(), strict=True):
            lead = {"arrowstyle": "-", "color": MUTED, "linewidth": 0.4, "linestyle": ":", "relpos": (0, 0.5)}
            spot = (end["x"] + 0.1 * (not numeric), end["share"])
            axes.annotate(label(name, 12), spot, (1.02, height), textcoords="axes fraction", size=7, arrowprops=lead)


def _contrast_name(row: pd.Series) -> str:
    if row.get("term") == TIME:
        name = str(row["group"])
    elif pd.isna(row["reference"]):
        name = f"per unit of {label(plain_column(row['group']), 24)}"
    else:
        name = f"{label(row['group'], 20)} against {label(row['reference'], 20)}"
    return f"{name}\nchange, {label(row['time'], 30)}" if row.get("term") in (TIME, INTERACTION) else name


def _by_contrast(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return list(table.groupby(table.apply(_contrast_name, axis=1), sort=False))[:MOST_CONTRASTS]


def _with_parents(tests: pd.DataFrame) -> pd.DataFrame:
    """An older record has no `share_of`, since it tested every type as a share of all cells."""
    return tests.assign(share_of=tests.get("share_of", ALL_CELLS))


def meta_figures(findings: Findings) -> dict[str, Figure]:
    pooled = _with_parents(findings.table.dropna(subset="effect_size"))
    pooled = pooled if pooled.attrs.get("is_ordered") else pooled.sort_values("p")
    if pooled.empty:
        return {}
    summary = _by_type(pooled, "effect_size", "Pooled Hedges' g")
    return {"forest": _by_cohort(pooled, findings.tables["cohorts"]), "pooled": summary}


def _by_type(table: pd.DataFrame, effect: str, meaning: str) -> Figure:
    types = table.drop_duplicates("cell_type")
    names, colours = pd.Index(types["cell_type"]), cell_type_colours(types["cell_type"])
    # A subset is marked, since its difference is in points of its parent.
    labels = names + np.where(is_subset(types), " †", "") + np.where(types["caution"].astype(bool), "*", "")
    width = 4.0 if len(contrasts := _by_contrast(table)) == 1 else 2.7
    figure, panels = parts.panel_grid(len(contrasts), width, 0.7 + parts.ROW_INCHES * len(names), 2.0, sharey=True)
    for axes, (title, rows) in zip(panels, contrasts, strict=True):
        places, shades = names.get_indexer(rows["cell_type"]), rows["cell_type"].map(colours).to_numpy()
        axes.axvline(0, color=MUTED, linewidth=0.8)
        axes.hlines(places, rows["low"], rows["high"], colors=list(shades), linewidth=2.2)
        parts.outlined(axes, rows[effect], places, 34, list(np.where(rows["q"] < SIGNIFICANCE, shades, "white")), 0.7)
        parts.name_rows(axes, labels)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.set_title(title, fontsize=9, color=INK)
    caution = f"\n{CAUTION}" * int((table["caution"] != "").any())
    caution += "\n† as a share of its parent" * int(is_subset(types).any())
    figure.supxlabel(f"{meaning}, with 95% interval\nFilled where q < {SIGNIFICANCE}{caution}", fontsize=9, color=INK)
    return figure


def _by_cohort(pooled: pd.DataFrame, effects: pd.DataFrame) -> Figure:
    """Squares grow with a cohort's weight, and the diamond spans the pooled interval."""
    cohorts, colours = pd.Index(effects["cohort"].unique()), cell_type_colours(pooled["cell_type"])
    is_alone, last = len(pooled) == 1, len(cohorts)
    width, pitch = (4.2, 0.36) if is_alone else (2.1, 0.19)
    figure, panels = parts.panel_grid(len(pooled), width, 0.75 + pitch * (len(cohorts) + 1), 1.5, sharey=True)
    margins = ndtri(0.975) * np.sqrt(effects["variance"])
    effects = effects.assign(low=effects["effect_size"] - margins, high=effects["effect_size"] + margins)
    for axes, total in zip(panels, pooled.itertuples(), strict=True):
        rows = effects[effects["cell_type"] == total.cell_type].dropna(subset="effect_size")
        places, colour = cohorts.get_indexer(rows["cohort"]), colours[total.cell_type]
        axes.axvline(0, color=MUTED, linewidth=0.8)
        axes.hlines(places, rows["low"], rows["high"], color=INK, linewidth=0.9)
        parts.outlined(axes, rows["effect_size"], places, 8 + 90 * rows["weight"], colour, 0.5, marker="s")
        corners = [total.low, total.effect_size, total.high, total.effect_size], last + np.array([0, -0.35, 0, 0.35])
        axes.fill(*corners, facecolor=colour, edgecolor=INK, linewidth=0.7, zorder=3)
        parts.name_rows(axes, [*(label(name, 24).replace("\\$", "$") for name in cohorts), "Pooled"])
        axes.tick_params(labelsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        if is_alone:
            texts = [f"n = {row.n_group} and {row.n_reference}\n{INTERVAL.format(row)}" for row in rows.itertuples()]
            parts.name_side(axes, "right", [*places, last], [*texts, INTERVAL.format(total)], fontsize=7)
        _type_title(axes, total._asdict(), f"{_q_text(total.q)}, I² = {total.i2:.0%}", total.q < SIGNIFICANCE)
    caution = f"\n{CAUTION}" * int((pooled["caution"] != "").any())
    figure.supxlabel(f"Hedges' g [95% CI], {_contrast_name(pooled.iloc[0])}{caution}", fontsize=9, color=INK)
    return figure


def _type_title(axes: Axes, row: Mapping[str, Any], detail: str, significant: bool) -> None:
    name = textwrap.fill(label(row["cell_type"]).replace("/", " / "), TITLE_LETTERS) + "*" * bool(row["caution"])
    parent = row["share_of"]
    text = "\n".join([name, *[f"of {label(parent, TITLE_LETTERS)}"] * (parent not in (ALL_CELLS, RATIO)), detail])
    axes.set_title(text, fontsize=8.5, color=INK, fontweight="bold" if significant else "normal")


def _q_text(q: float) -> str:
    return "not tested" if isnan(q) else "q < 0.001" if q < 0.001 else f"q = {q:.2g}"


def differential_figures(findings: Findings) -> dict[str, Figure]:
    table = findings.table
    if table.empty:
        return {}
    keys = [key for key in ("cell_type", "term", "time", "group") if key in table]
    tests = [rows for _, rows in table.groupby(keys, dropna=False)][:MOST_CONTRASTS]
    figure, panels = parts.panel_grid(len(tests), *((5.0, 3.8) if len(tests) == 1 else (3.0, 2.7)))
    for axes, rows in zip(panels, tests, strict=True):
        first, x, y = rows.iloc[0], rows["log2_fold_change"], -np.log10(rows["p"].clip(lower=1e-300))
        significant, colour, title = rows["q"] < SIGNIFICANCE, PALETTE[0], _contrast_name(first)
        if name := first.get("cell_type"):
            colour = cell_type_colours([name])[name]
            title = f"{label(name, 26)}{' (too few samples)' * bool(first['caution'])}\n{title}"
        axes.scatter(x[~significant], y[~significant], 4, MUTED, alpha=0.4, linewidths=0, rasterized=True)
        axes.scatter(x[significant], y[significant], 9, colour, linewidths=0, rasterized=True)
        named: list[np.ndarray] = []
        for place in rows.index[significant][: 5 * NAMED_GENES]:
            spot = np.array([x[place] / (np.ptp(x) or 1) / 0.2, y[place] / y.max() / 0.06])
            if len(named) < NAMED_GENES and all(np.abs(spot - other).max() > 1 for other in named):
                named.append(spot)
                text = label(rows.loc[place, "gene"], 16)
                axes.annotate(text, (x[place], y[place]), (0, 3), textcoords="offset points", ha="center", fontsize=7.5)
        axes.margins(0.08)
        axes.set_title(title, fontsize=9, color=INK)
    figure.supxlabel(f"Log2 fold change; in colour where q < {SIGNIFICANCE}", fontsize=9, color=INK)
    figure.supylabel("−log10 p", fontsize=9, color=INK)
    return {"volcano": figure}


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
    figure, (means, moves) = parts.panel_grid(2, 4.5, 0.8 + parts.ROW_INCHES * len(shifts), 2.0, sharey=True)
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
    contrasts = _by_contrast(table)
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
