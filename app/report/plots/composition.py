"""Stacked proportions, a bar for each sample, from one sample to many thousands."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.ingest.sheets.labels import match_label
from cellbasis.report.plots import parts
from cellbasis.report.plots.parts import label
from cellbasis.report.plots.style import cell_type_colours, levels, narrow
from cellbasis.report.summaries import UNSTATED, tree_order

MOST_NAMED = 80
MOST_BARS = 150
"""Past this many, the bars merge into bands."""
MOST_DRAWN = 500
MOST_GROUPS = 12
LONGEST_UPRIGHT_NAME = 16
FLAGGED = "#a3330b"
HATCHED: dict[str, Any] = {"facecolor": "white", "edgecolor": "#b8c1cb", "hatch": "////", "linewidth": 0.4}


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
