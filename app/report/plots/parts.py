"""The parts that figures are put together from: panels, named rows, labels, points and keys."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import ceil
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from cellbasis.report.plots.style import INK, narrow, new_figure, page_width, plain, tidy

ROW_INCHES = 0.26
RULE = "#e9edf1"
MOST_VECTOR_POINTS = 2000
"""Past this many, points are drawn as pixels inside the SVG, which stays small and quick to show."""
MOST_POINTS = 20_000
"""Past this many, only a sample of them is drawn."""
UPRIGHT: dict[str, Any] = {"rotation": 90}
SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
COMPACT: dict[str, Any] = {"handlelength": 1, "handletextpad": 0.5, "columnspacing": 1, "labelspacing": 0.35}


def new_axes(width: float, height: float) -> tuple[Figure, Axes]:
    figure = new_figure(width, height)
    return figure, tidy(figure.subplots())


def row_axes(names: Collection[object], width: float, margin: float, pitch: float = ROW_INCHES) -> tuple[Figure, Axes]:
    """A figure with a row for each name, so that a name and not a colour says which is which."""
    figure, axes = new_axes(width, margin + pitch * len(names))
    name_rows(axes, names)
    return figure, axes


def panel_grid(count: int, width: float, height: float, margin: float = 0.4, **share: Any) -> tuple[Figure, list[Axes]]:
    """`width` and `height` are a panel's, and `margin` is the room for what all the panels of a row share."""
    most = max(1, int((page_width.get() - margin) / width + 0.5 * narrow()))
    rows = ceil(count / most)
    columns = ceil(count / rows)
    figure = new_figure(max(width * columns + margin, 3.6), height * rows + 0.6)
    panels = list(figure.subplots(rows, columns, squeeze=False, **share).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, [tidy(axes) for axes in panels[:count]]


def label(text: object, longest: int = 40) -> str:
    """A user's text, cut in the middle if it would crowd out the plot. SVG cannot hold control characters."""
    name = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return plain(name if len(name) <= longest else f"{name[: longest // 2]}…{name[1 - longest // 2 :]}")


def distinct_labels(names: Iterable[object], longest: int) -> list[str]:
    """Labels that still tell long names apart: the words that all of them share are cut first."""
    texts = [str(name) for name in names]
    if max(map(len, texts), default=0) > longest and len(texts) > 1:
        words = [re.findall(r"[^\W_]+[\W_]*|[\W_]+", text) for text in texts]
        shared = set.intersection(*map(set, words))
        texts = [re.sub("…+", "…", "".join("…" if word in shared else word for word in name)) for name in words]
    labels = [label(text, longest) for text in texts]
    if len(set(labels)) < len(labels):
        return [f"{place}: {label(text, longest - 4)}" for place, text in enumerate(texts, 1)]
    return labels


def percent_tick(fraction: float, _position: float) -> str:
    return f"{round(100 * fraction, 6):zg}%"


def name_rows(axes: Axes, names: Iterable[object]) -> None:
    """Row 0 is at the top."""
    labels = distinct_labels(names, 29 if narrow() else 40)
    tidy(axes).set_yticks(range(len(labels)), labels)
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", color=RULE, linewidth=0.8)
    axes.set_axisbelow(True)


def name_ticks(axes: Axes, names: list[str]) -> None:
    slanted = len(names) * max(map(len, names)) > 20
    texts = [label(name, 18) for name in names]
    axes.set_xticks(range(len(names)), texts, rotation=35 * slanted, ha="right" if slanted else "center")
    axes.set_xlim(-0.5, len(names) - 0.5)


def name_side(axes: Axes, side: Literal["top", "right"], places: ArrayLike, names: Iterable[str], **look: Any) -> None:
    """Labels on the side that has no axis."""
    other = axes.secondary_xaxis("top") if side == "top" else axes.secondary_yaxis("right")
    other.set_ticks(places, names, color=INK, **look)
    other.tick_params(length=0)
    other.spines[:].set_visible(False)


def bare(axes: Axes, size: float = 9) -> Axes:
    """With no frame and no tick marks, as a grid of colours needs none."""
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelsize=size, labelcolor=INK)
    return axes


def heatmap(axes: Axes, values: pd.DataFrame, columns: Sequence[str], slant: dict[str, Any], **look: Any) -> AxesImage:
    """The rows are named as in `values`, and the columns by `columns`, which may be empty."""
    image = bare(axes).imshow(values.to_numpy(float), aspect="auto", interpolation="none", **look)
    axes.set_yticks(range(len(values)), distinct_labels(values.index, 26 if narrow() else 40))
    axes.set_xticks(range(len(columns)), columns, **slant)
    return image


def key(colour: str, marker: str = "o", linestyle: Any = "", **look: Any) -> Line2D:
    """What stands for a series in a legend."""
    return Line2D([], [], color=colour, marker=marker, linestyle=linestyle, **look)


def legend_below(figure: Figure, keys: Mapping[str, Artist], **look: Any) -> None:
    """In as many columns as fit. The figure grows by as many lines as that takes."""
    columns = max(1, int(figure.get_figwidth() / (0.7 + 0.07 * max(map(len, keys)))))
    figure.set_figheight(figure.get_figheight() + 0.2 * ceil(len(keys) / columns))
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=columns, frameon=False, fontsize=9, **look)


def legend_beside(figure: Figure, keys: Mapping[str, Artist], title: str | None = None) -> None:
    """To the right, or on a phone below."""
    place: Any = "outside lower center" if narrow() else "outside right upper"
    columns, size = (2, 8) if narrow() else (1 + len(keys) // 24, 9)
    figure.legend(keys.values(), keys, loc=place, ncols=columns, title=title, fontsize=size, frameon=False, **COMPACT)


def mark_medians(axes: Axes, medians: pd.Series, rows: ArrayLike | None = None) -> None:
    middles = np.arange(len(medians)) if rows is None else np.asarray(rows)
    axes.vlines(medians, middles - 0.38, middles + 0.38, color=INK, linewidth=1.6)


def outlined(axes: Axes, x: ArrayLike, y: ArrayLike, size: ArrayLike, fill: Any, edge: float, **look: Any) -> None:
    """Points on top of all else, with a dark edge of that width, so that a white one shows."""
    axes.scatter(x, y, size, fill, edgecolors=INK, linewidths=edge, zorder=3, **look)


def strip(
    axes: Axes, values: ArrayLike, rows: Sequence[int] | np.ndarray, colour: str | Sequence[str], marker: str = "o"
) -> None:
    """A point for each value, spread a little around its row so that ties stay visible."""
    spread, is_dense = 0.24 * (len(np.unique(rows)) < len(rows)), len(rows) > MOST_VECTOR_POINTS
    heights = np.asarray(rows) + np.random.default_rng(0).uniform(-spread, spread, len(rows))
    size, alpha = (4, 0.2) if is_dense else (18, 0.7)
    axes.scatter(values, heights, size, color=colour, marker=marker, alpha=alpha, linewidths=0, rasterized=is_dense)
