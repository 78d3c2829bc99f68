"""The look that every figure shares. Figures never touch pyplot, so that threads can draw them side by side."""

from collections.abc import Iterable

from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK = "#1f2933"
MUTED = "#9aa5b1"
SEQUENTIAL = "viridis"
DIVERGING = "RdBu_r"
# Okabe and Ito's palette, then Paul Tol's muted one: both stay distinct under the common kinds of colour blindness.
PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442"),
    *("#332288", "#44AA99", "#882255", "#999933", "#AA4499", "#117733", "#DDCC77", "#88CCEE", "#777777"),
)


def new_figure(width: float, height: float) -> Figure:
    """A figure of that size in inches."""
    return Figure(figsize=(width, height), layout="constrained", facecolor="white")


def tidy(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(MUTED)
    axes.tick_params(color=MUTED, labelcolor=INK, labelsize=9)
    return axes


def colours(names: Iterable[str]) -> dict[str, str]:
    return {name: PALETTE[place % len(PALETTE)] for place, name in enumerate(names)}


def plain(text: object) -> str:
    """A user's text as a label: Matplotlib would read what stands between two dollar signs as a formula."""
    return str(text).replace("$", r"\$")
