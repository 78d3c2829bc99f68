"""Plots with a row per cell type, where a name and not a colour says which is which."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from cellbasis.report.plots.style import plain, tidy

ROW_INCHES = 0.26
RULE = "#e9edf1"
MOST_VECTOR_POINTS = 2000
"""Past this many, points are drawn as pixels inside the SVG, which stays small and quick to show."""


def label(text: object, longest: int = 40) -> str:
    """A user's text, cut in the middle if it would crowd out the plot. SVG cannot hold control characters."""
    name = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return plain(name if len(name) <= longest else f"{name[: longest // 2]}…{name[1 - longest // 2 :]}")


def percent_tick(fraction: float, _position: float) -> str:
    return f"{round(100 * fraction, 6):zg}%"


def name_rows(axes: Axes, names: Iterable[object]) -> None:
    """Row 0 is at the top."""
    labels = [label(name) for name in names]
    tidy(axes).set_yticks(range(len(labels)), labels)
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", color=RULE, linewidth=0.8)
    axes.set_axisbelow(True)


def strip(axes: Axes, values: ArrayLike, rows: Sequence[int] | np.ndarray, colour: str, marker: str = "o") -> None:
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
