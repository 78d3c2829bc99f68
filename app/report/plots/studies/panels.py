"""A small panel for each cell type."""

from math import ceil, isnan
from textwrap import fill

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cellbasis.report.plots.rows import label
from cellbasis.report.plots.style import INK, NARROW_INCHES, narrow, new_figure, tidy

PAGE_INCHES = 10.5
TITLE_LETTERS = 22
CAUTION = "* estimates of this type need care"


def panel_grid(count: int, width: float, height: float, margin: float = 0.4) -> tuple[Figure, list[Axes]]:
    """`width` and `height` are a panel's, and `margin` is the room for what all the panels of a row share."""
    most = max(1, int(((NARROW_INCHES if narrow.get() else PAGE_INCHES) - margin) / width))
    rows = ceil(count / most)
    columns = ceil(count / rows)
    figure = new_figure(max(width * columns + margin, 3.6), height * rows + 0.6)
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, [tidy(axes) for axes in panels[:count]]


def type_title(axes: Axes, name: str, caution: str, detail: str, significant: bool) -> None:
    text = f"{fill(label(name), TITLE_LETTERS)}{'*' if caution else ''}\n{detail}"
    axes.set_title(text, fontsize=8.5, color=INK, fontweight="bold" if significant else "normal")


def q_text(q: float) -> str:
    return "not tested" if isnan(q) else "q < 0.001" if q < 0.001 else f"q = {q:.2g}"
