"""Figures for a run, and for estimates across runs, from one sample to many thousands."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.records import Findings
from cellbasis.ingest.sheets.labels import match_label
from cellbasis.report.plots import parts
from cellbasis.report.plots.parts import label
from cellbasis.report.plots.style import INK, LOOKS, PALETTE, cell_type_colours, levels, narrow
from cellbasis.report.summaries import UNSTATED, run_cautions, stand_out, tree_order

MOST_NAMED_RUNS = 30
MOST_NAMED = 80
MOST_BARS = 150
"""Past this many, the bars merge into bands."""
MOST_DRAWN = 500
MOST_GROUPS = 12
LONGEST_UPRIGHT_NAME = 16
FLAGGED = "#a3330b"
HATCHED: dict[str, Any] = {"facecolor": "white", "edgecolor": "#b8c1cb", "hatch": "////", "linewidth": 0.4}


def run_figures(findings: Findings) -> dict[str, Figure]:
    table = findings.table.set_index("sample")
    described = findings.tables["cell_types"]
    shares, flagged = table[described["cell_type"]], stand_out(table["fit_flags"])
    groups = findings.tables["groups"]["group"] if "groups" in findings.tables else None
    is_ordered = bool(described.attrs.get("is_ordered"))
    largest_first = shares.median().sort_values(ascending=False, kind="stable").index
    return {
        "composition": composition(shares, flagged, groups, is_ordered),
        "types": _types(shares if is_ordered else shares[largest_first], flagged, run_cautions(findings)),
        "fit": _fit(table, flagged),
    }


def estimates_figures(findings: Findings) -> dict[str, Figure]:
    """Every run, and every sample by itself: its estimate if one type was asked for, and otherwise its composition."""
    table = findings.table.dropna(subset="proportion").astype({"proportion": float})
    if table.empty:
        return {}
    basis = table["basis"] + ("@" + table["version"].astype("Int64").astype(str)).fillna("")
    table = table.assign(matrix=basis, run="Run " + table["run_id"].astype(str) + ", " + basis)
    over_time = _over_time(table) if {"donor", "time"} <= set(table) else {}
    if table["cell_type"].nunique() == 1:
        return over_time | {"runs": _one_type(table)}
    shares = table.set_index(["run", "sample", "cell_type"])["proportion"].unstack(sort=False)
    runs = shares.index.get_level_values("run").to_series()
    names = [f"{sample} ({run.partition(',')[0].lower()})" for run, sample in shares.index]
    return over_time | {"runs": composition(shares.set_axis(names), pd.Series(False, names), runs)}


def _over_time(table: pd.DataFrame) -> dict[str, Figure]:
    """A line for each of a few donors. Two matrices' levels differ, so each matrix's estimates get their own."""
    points = table.dropna(subset=["donor", "time"]).drop_duplicates(["matrix", "sample", "cell_type"], keep="last")
    names = points["donor"] + ", " + points["matrix"] if points["matrix"].nunique() > 1 else points["donor"]
    if not len(points) or points["time"].nunique() < 2 or names.nunique() > len(LOOKS) * 2:
        return {}
    times = pd.Index(levels(points["time"]))
    points = points.assign(x=times.get_indexer(points["time"]), name=names).sort_values("x", kind="stable")
    types = table["cell_type"].unique()
    figure, panels = parts.panel_grid(len(types), 4.0 if len(types) == 1 else 2.0, 3.0 if len(types) == 1 else 1.7)
    lines = {}
    for axes, cell_type in zip(panels, types, strict=True):
        for place, name in enumerate(names.unique()):
            own = points[(points["cell_type"] == cell_type) & (points["name"] == name)]
            _, marker, dashes = LOOKS[place % len(LOOKS)]
            [lines[label(name)]] = axes.plot(own["x"], own["proportion"], marker=marker, ls=dashes, c=PALETTE[place])
        parts.name_ticks(axes, list(times))
        axes.yaxis.set_major_formatter(parts.percent_tick)
        axes.set_title(label(cell_type, 26), fontsize=8.5, color=INK)
    figure.supylabel("Estimated share", fontsize=10, color=INK)
    parts.legend_below(figure, lines, title="Donor")
    return {"donors": figure}


def _one_type(table: pd.DataFrame) -> Figure:
    runs, name = pd.Index(table["run"].unique()), table["cell_type"].iloc[0]
    colour, medians = cell_type_colours([name])[name], table.groupby("run", sort=False)["proportion"].median()
    if len(runs) <= MOST_NAMED_RUNS:
        figure, axes = parts.row_axes(runs, 9.0, 0.9)
        parts.strip(axes, table["proportion"], runs.get_indexer(table["run"]), colour)
        parts.mark_medians(axes, medians)
        axes.xaxis.set_major_formatter(parts.percent_tick)
        axes.set_xlabel(f"{label(name)}\nEach sample, and the median", fontsize=10)
        return figure
    figure, axes = parts.new_axes(11.0, 3.8)
    is_dense = len(table) > parts.MOST_VECTOR_POINTS
    axes.scatter(table["run_id"], table["proportion"], 8, colour, alpha=0.4, linewidths=0, rasterized=is_dense)
    axes.scatter(table["run_id"].unique(), medians, 30, INK, marker="_")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.yaxis.set_major_formatter(parts.percent_tick)
    axes.set_xlabel(f"Run number, for all {len(runs):,} runs\nEach sample, and the median", fontsize=10)
    axes.set_ylabel(label(name), fontsize=10)
    return figure


def _types(shares: pd.DataFrame, flagged: pd.Series, untrusted: dict[str, str]) -> Figure:
    figure, axes = parts.row_axes([f"{name}*" if name in untrusted else name for name in shares.columns], 6.0, 1.1)
    drawn, rows = shares.sample(min(len(shares), MOST_DRAWN), random_state=0), np.arange(len(shares.columns))
    colours = list(cell_type_colours(shares.columns).values())
    sound, marked = drawn[~flagged[drawn.index]], drawn[flagged[drawn.index]].dropna(how="all")
    if len(sound):
        parts.strip(axes, sound.to_numpy().ravel(), np.tile(rows, len(sound)), colours * len(sound))
    if len(marked):
        parts.strip(axes, marked.to_numpy().ravel(), np.tile(rows, len(marked)), FLAGGED, "X")
    parts.mark_medians(axes, shares.median())
    axes.xaxis.set_major_formatter(parts.percent_tick)
    points = "Each sample" if len(drawn) == len(shares) else f"{len(drawn):,} samples at random"
    marks = "\n× a flagged sample" * bool(len(marked)) + "\n* a less certain estimate" * bool(untrusted)
    axes.set_xlabel(f"{points}, and the median{marks}", fontsize=10)
    return figure


def _fit(table: pd.DataFrame, flagged: pd.Series) -> Figure:
    figure, axes = parts.new_axes(5.0, 3.2)
    fitted = table.dropna(subset="fit_r").sort_values("fit_r")
    ranks, flagged = np.arange(1, len(fitted) + 1), flagged[fitted.index].to_numpy()
    size, is_dense = (30, False) if len(fitted) <= MOST_NAMED else (12, len(fitted) > parts.MOST_VECTOR_POINTS)
    for name, chosen, colour, marker in (("others", ~flagged, PALETTE[0], "o"), ("flagged", flagged, FLAGGED, "X")):
        values, counted = fitted["fit_r"][chosen], f"{name} ({chosen.sum():,})"
        axes.scatter(ranks[chosen], values, size, colour, marker=marker, lw=0, label=counted, rasterized=is_dense)
    axes.set(ylim=(min([0.0, *fitted["fit_r"][:1]]) - 0.02, 1.02), xlim=(0, len(fitted) + 1))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    unfitted = f"\n({len(table) - len(fitted):,} not fitted)" * (len(fitted) < len(table))
    axes.set_xlabel(f"Samples, from the worst fit to the best{unfitted}", fontsize=10)
    axes.set_ylabel("Fit (r)", fontsize=10)
    if flagged.any():
        axes.legend(loc="best", frameon=False, fontsize=9)
    return figure


def composition(shares: pd.DataFrame, flagged: pd.Series, groups: pd.Series | None, is_ordered: bool = False) -> Figure:
    """`flagged` and `groups` go with the rows of `shares`. A negative estimate counts as zero here."""
    shares = shares if is_ordered else shares[_related_together(shares.columns)]
    commonest = shares.mean().fillna(0).idxmax()
    is_named = len(shares) <= MOST_NAMED // (1 + narrow())
    bars = _arranged(groups, np.zeros(len(shares)) if is_named else shares[commonest].to_numpy())
    drawn, last = shares.iloc[bars["row"]], bars["place"].max()
    is_lying = narrow() or (is_named and drawn.index.astype(str).str.len().max() > LONGEST_UPRIGHT_NAME)
    figure, axes = parts.new_axes(*_size(drawn, 0.6 + 0.19 * (last + 1) if is_named else 5.0, is_lying))
    colours = cell_type_colours(shares.columns)
    top = _stack(axes, bars, drawn, colours, is_lying)
    across, along = (axes.xaxis, axes.yaxis) if is_lying else (axes.yaxis, axes.xaxis)
    across.set_major_formatter(parts.percent_tick)
    across.set_ticks(np.arange(0, top + 1e-6, 0.25 if top < 2 else np.ceil(top / 8)))
    ends, heights = (-0.6, last + 0.6), (0, 1.05 * top)
    axes.set(xlim=heights if is_lying else ends, ylim=ends[::-1] if is_lying else heights)
    along.set_ticks([])
    if is_named:
        slant: dict[str, Any] = {} if is_lying else parts.SLANTED | {"rotation": 60}
        names = parts.distinct_labels(drawn.index, 18 if narrow() else 44)
        along.set_ticks(bars["place"], names, fontsize=8 if len(shares) < 60 else 6.5, **slant)
    else:
        some = f"{len(bars):,} evenly spread among " if len(bars) < len(shares) else ""
        along.set_label_text(f"{some}{len(shares):,} samples, in order of {label(commonest)}", fontsize=9)
    _name_groups(axes, bars, is_lying)
    order = list(colours) if is_lying else list(colours)[::-1]
    keys: dict[str, Artist] = {label(name, 28): Patch(color=colours[name]) for name in order}
    places = bars["place"].to_numpy()
    if len(empty := places[drawn.isna().all(axis=1)]):
        _draw_bars(axes, empty, np.ones(len(empty)), np.zeros(len(empty)), is_lying, **HATCHED)
        keys["no estimate"] = Patch(**HATCHED)
    if len(marked := places[flagged.to_numpy(bool)[bars["row"]]]):
        x, y = (marked, np.full(len(marked), 1.025 * top))[:: -1 if is_lying else 1]
        axes.scatter(x, y, 26 if len(bars) <= MOST_BARS else 6, FLAGGED, marker="X", linewidths=0)
        keys["flagged sample"] = parts.key(FLAGGED, "X", markeredgewidth=0)
    parts.legend_beside(figure, keys)
    return figure


def _related_together(names: pd.Index) -> list[str]:
    """The tree's order, which is the same in every run."""
    tree = CellTypeTree.builtin()
    known = {name: match_label(str(name), tree) for name in names}
    order = tree_order({name for name in known.values() if name}, tree)
    return sorted(names, key=lambda name: order.get(known[name] or "", len(order)))


def _arranged(groups: pd.Series | None, within: np.ndarray) -> pd.DataFrame:
    """The samples to draw, in order: each one's `row`, `group` and `place`, which leaves a gap between groups."""
    if groups is None or groups.nunique() > MOST_GROUPS:
        groups = pd.Series([""] * len(within))
    group_names = pd.Index([*levels(groups), *[UNSTATED] * bool(groups.isna().any())]).unique()
    codes = group_names.get_indexer(groups.astype("str").fillna(UNSTATED))
    rows = np.lexsort((within, codes))
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_DRAWN)).round().astype(int)]
    places = np.arange(len(rows)) + codes[rows] * max(0.7, len(rows) / 50)
    return pd.DataFrame({"row": rows, "group": group_names[codes[rows]], "place": places})


def _size(shares: pd.DataFrame, lying_height: float, is_lying: bool) -> tuple[float, float]:
    legend = 0.19 * (len(shares.columns) + 2)
    if not is_lying:
        return min(11.0, 4.5 + 0.45 * len(shares)), float(np.clip(legend + 0.2, 4.2, 5.2))
    return 11.0, lying_height + legend / 2 if narrow() else max(lying_height, min(legend, 5.0))


def _stack(axes: Axes, bars: pd.DataFrame, shares: pd.DataFrame, colours: dict[str, str], is_lying: bool) -> float:
    """Draw the layers, and give the height of the tallest bar."""
    places, floor = bars["place"].to_numpy(), np.zeros(len(bars))
    for name, colour in colours.items():
        sizes = shares[name].clip(lower=0).fillna(0).to_numpy(float)
        if len(floor) <= MOST_BARS:
            _draw_bars(axes, places, sizes, floor, is_lying, color=colour, linewidth=0)
        else:
            fill = axes.fill_betweenx if is_lying else axes.fill_between
            for rows in bars.groupby("group").indices.values():
                low, high = floor[rows], (floor + sizes)[rows]
                fill(places[rows], low, high, step="mid", color=colour, linewidth=0, rasterized=True)
        floor = floor + sizes
    return max(1.0, float(floor.max()))


def _draw_bars(
    axes: Axes, places: np.ndarray, sizes: np.ndarray, floor: np.ndarray, is_lying: bool, **look: Any
) -> None:
    """One collection for the layer: a patch for each bar takes seconds to draw."""
    along = places[:, None] + 0.43 * np.array([-1, -1, 1, 1])
    across = floor[:, None] + sizes[:, None] * np.array([0, 1, 1, 0])
    corners = np.dstack([across, along] if is_lying else [along, across])
    axes.add_collection(PolyCollection(list(corners), **look))


def _name_groups(axes: Axes, bars: pd.DataFrame, is_lying: bool) -> None:
    middles = bars.groupby("group", sort=False)["place"].mean()
    if list(middles.index) == [""]:
        return
    is_crowded = len(middles) > 5
    turn = (0 if is_crowded else 270) if is_lying else (30 if is_crowded else 0)
    anchor: dict[str, Any] = {"va": "center"} if is_lying else {"ha": "left" if is_crowded else "center"}
    names = parts.distinct_labels(middles.index, 12 if narrow() and is_crowded else 26)
    parts.name_side(
        axes, "right" if is_lying else "top", middles, names, rotation=turn, size=9.5, weight="bold", **anchor
    )
