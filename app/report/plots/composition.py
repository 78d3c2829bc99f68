"""Stacked proportions, a bar for each sample, from one sample to many thousands."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.ingest.sheets.labels import match_label
from cellbasis.report.plots.rows import distinct_labels, label, legend_beside, percent_tick
from cellbasis.report.plots.style import INK, cell_type_colours, levels, narrow, new_figure, tidy
from cellbasis.report.summaries import UNSTATED, tree_order

MOST_NAMED = 80
MOST_BARS = 150
"""Past this many, the bars merge into bands."""
MOST_DRAWN = 500
MOST_GROUPS = 12
LONGEST_UPRIGHT_NAME = 16
FLAGGED = "#a3330b"


@dataclass(frozen=True)
class _Bars:
    """The samples to draw, in order. `places` leave a gap between groups."""

    shares: pd.DataFrame
    names: list[str]
    flagged: np.ndarray
    groups: np.ndarray
    places: np.ndarray


def composition(
    shares: pd.DataFrame, flagged: pd.Series, groups: pd.Series | None = None, is_ordered: bool = False
) -> Figure:
    """`flagged` and `groups` go with the rows of `shares`. A negative estimate counts as zero here."""
    shares = shares if is_ordered else shares[_related_together(shares.columns)]
    commonest = shares.mean().fillna(0).idxmax()
    is_named = len(shares) <= MOST_NAMED // (1 + narrow.get())
    bars = _arranged(shares, flagged, groups, None if is_named else commonest)
    is_lying = narrow.get() or (is_named and max(map(len, bars.names)) > LONGEST_UPRIGHT_NAME)
    figure = _sized(bars, is_named, is_lying)
    axes = tidy(figure.subplots())
    colours = cell_type_colours(shares.columns)
    top = _stack(axes, bars, colours, is_lying)
    across, along = (axes.xaxis, axes.yaxis) if is_lying else (axes.yaxis, axes.xaxis)
    across.set_major_formatter(percent_tick)
    across.set_ticks(np.arange(0, top + 1e-6, 0.25 if top < 2 else np.ceil(top / 8)))
    ends = -0.6, bars.places[-1] + 0.6
    if is_lying:
        axes.set(xlim=(0, 1.05 * top), ylim=ends[::-1])
    else:
        axes.set(xlim=ends, ylim=(0, 1.05 * top))
    along.set_ticks([])
    if is_named:
        slant: dict[str, Any] = {} if is_lying else {"rotation": 60, "ha": "right", "rotation_mode": "anchor"}
        along.set_ticks(
            bars.places,
            distinct_labels(bars.names, 18 if narrow.get() else 44),
            fontsize=8 if len(shares) < 60 else 6.5,
            **slant,
        )
    else:
        some = f"{len(bars.names):,} evenly spread among " if len(bars.names) < len(shares) else ""
        along.set_label_text(f"{some}{len(shares):,} samples, in order of {label(commonest)}", fontsize=9)
    _name_groups(axes, bars, is_lying)
    order = list(colours) if is_lying else list(colours)[::-1]
    keys: dict[str, Artist] = {label(name, 28): Patch(color=colours[name]) for name in order}
    keys |= _mark_flags(axes, bars, 1.025 * top, is_lying)
    legend_beside(figure, list(keys.values()), list(keys))
    return figure


def _related_together(names: pd.Index) -> list[str]:
    """The tree's order, which is the same in every run."""
    tree = CellTypeTree.builtin()
    known = {name: match_label(str(name), tree) for name in names}
    order = tree_order({name for name in known.values() if name}, tree)
    return sorted(names, key=lambda name: order.get(known[name] or "", len(order)))


def _arranged(shares: pd.DataFrame, flagged: pd.Series, groups: pd.Series | None, by: str | None) -> _Bars:
    if groups is None or groups.nunique() > MOST_GROUPS:
        groups = pd.Series("", shares.index)
    group_names = pd.Index([*levels(groups), *[UNSTATED] * bool(groups.isna().any())]).unique()
    codes = group_names.get_indexer(groups.astype("str").fillna(UNSTATED))
    within = np.zeros(len(shares)) if by is None else shares[by].to_numpy()
    rows = np.lexsort((within, codes))
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_DRAWN)).round().astype(int)]
    places = np.arange(len(rows)) + codes[rows] * max(0.7, len(rows) / 50)
    names = [str(name) for name in shares.index[rows]]
    return _Bars(shares.iloc[rows], names, flagged.to_numpy(bool)[rows], np.asarray(group_names)[codes[rows]], places)


def _sized(bars: _Bars, is_named: bool, is_lying: bool) -> Figure:
    legend = 0.19 * (len(bars.shares.columns) + 2)
    if not is_lying:
        return new_figure(min(11.0, 4.5 + 0.45 * len(bars.names)), float(np.clip(legend + 0.2, 4.2, 5.2)))
    plot = 0.6 + 0.19 * (bars.places[-1] + 1) if is_named else 5.0
    return new_figure(11.0, plot + legend / 2 if narrow.get() else max(plot, min(legend, 5.0)))


def _stack(axes: Axes, bars: _Bars, colours: dict[str, str], is_lying: bool) -> float:
    """Draw the layers, and give the height of the tallest bar."""
    floor = np.zeros(len(bars.places))
    for name, colour in colours.items():
        sizes = bars.shares[name].clip(lower=0).fillna(0).to_numpy(float)
        if len(floor) <= MOST_BARS:
            _draw_bars(axes, bars.places, sizes, floor, is_lying, color=colour, linewidth=0)
        else:
            fill = axes.fill_betweenx if is_lying else axes.fill_between
            for group in dict.fromkeys(bars.groups):
                rows = bars.groups == group
                low, high = floor[rows], (floor + sizes)[rows]
                fill(bars.places[rows], low, high, step="mid", color=colour, linewidth=0, rasterized=True)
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


def _mark_flags(axes: Axes, bars: _Bars, at: float, is_lying: bool) -> dict[str, Artist]:
    keys: dict[str, Artist] = {}
    empty = bars.places[bars.shares.isna().all(axis=1).to_numpy()]
    if len(empty):
        look: dict[str, Any] = {"facecolor": "white", "edgecolor": "#b8c1cb", "hatch": "////", "linewidth": 0.4}
        _draw_bars(axes, empty, np.ones(len(empty)), np.zeros(len(empty)), is_lying, **look)
        keys["no estimate"] = Patch(**look)
    if bars.flagged.any():
        points = bars.places[bars.flagged], np.full(bars.flagged.sum(), at)
        x, y = points[::-1] if is_lying else points
        axes.scatter(x, y, 26 if len(bars.places) <= MOST_BARS else 6, FLAGGED, marker="X", linewidths=0)
        keys["flagged sample"] = Line2D([], [], color=FLAGGED, marker="X", linestyle="", markeredgewidth=0)
    return keys


def _name_groups(axes: Axes, bars: _Bars, is_lying: bool) -> None:
    middles = pd.Series(bars.places).groupby(bars.groups, sort=False).mean()
    if list(middles.index) == [""]:
        return
    side = axes.secondary_yaxis("right") if is_lying else axes.secondary_xaxis("top")
    is_crowded = len(middles) > 5
    rotation = (0 if is_crowded else 270) if is_lying else (30 if is_crowded else 0)
    anchor: dict[str, Any] = {"va": "center"} if is_lying else {"ha": "left" if is_crowded else "center"}
    names = distinct_labels(middles.index, 12 if narrow.get() and is_crowded else 26)
    side.set_ticks(middles.to_numpy(), names, rotation=rotation, fontsize=9.5, fontweight="bold", color=INK, **anchor)
    side.tick_params(length=0)
    side.spines[:].set_visible(False)
