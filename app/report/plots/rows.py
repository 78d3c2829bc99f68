"""Plots with a row per cell type, where a name and not a colour says which is which."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cellbasis.report.plots.style import narrow, plain, tidy

ROW_INCHES = 0.26
RULE = "#e9edf1"
MOST_VECTOR_POINTS = 2000
"""Past this many, points are drawn as pixels inside the SVG, which stays small and quick to show."""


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
    labels = distinct_labels(names, 29 if narrow.get() else 40)
    tidy(axes).set_yticks(range(len(labels)), labels)
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", color=RULE, linewidth=0.8)
    axes.set_axisbelow(True)


def legend_beside(figure: Figure, keys: Sequence[Artist], names: Sequence[str], title: str | None = None) -> None:
    """To the right, or on a phone below."""
    place: Any = "outside lower center" if narrow.get() else "outside right upper"
    columns = 2 if narrow.get() else 1 + len(names) // 24
    look: dict[str, Any] = {
        "frameon": False,
        "fontsize": 8 if narrow.get() else 9,
        "handlelength": 1,
        "handletextpad": 0.5,
        "columnspacing": 1,
    }
    figure.legend(keys, names, loc=place, ncols=columns, title=title, labelspacing=0.35, **look)


def strip(
    axes: Axes, values: ArrayLike, rows: Sequence[int] | np.ndarray, colour: str | Sequence[str], marker: str = "o"
) -> None:
    """A point for each value, spread a little around its row so that ties stay visible."""
    count = len(rows)
    spread = 0.24 if len(np.unique(rows)) < count else 0.0
    axes.scatter(
        values,
        np.asarray(rows) + np.random.default_rng(0).uniform(-spread, spread, count),
        s=18 if count <= MOST_VECTOR_POINTS else 4,
        color=colour,
        marker=marker,
        alpha=0.7 if count <= MOST_VECTOR_POINTS else 0.2,
        linewidths=0,
        rasterized=count > MOST_VECTOR_POINTS,
    )
