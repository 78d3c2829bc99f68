"""The look that every figure shares. Figures never touch pyplot, so that threads can draw them side by side."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure

from cellbasis.analysis.studies.sheet import in_order
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.ingest.sheets.labels import match_label

INK = "#1f2933"
MUTED = "#9aa5b1"
SEQUENTIAL = "viridis"
DIVERGING = "RdBu_r"
# Okabe and Ito's palette, then Paul Tol's muted one: both stay distinct under the common kinds of colour blindness.
PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442"),
    *("#332288", "#44AA99", "#882255", "#999933", "#AA4499", "#117733", "#DDCC77", "#88CCEE", "#777777"),
)
LOOKS: tuple[tuple[str, str, Any], ...] = (
    ("#FFFFFF", "o", "--"),
    ("#0B4F8A", "s", "-"),
    ("#E69F00", "^", ":"),
    ("#009E73", "D", "-."),
    ("#CC79A7", "v", (0, (5, 1))),
)
"""Each group's fill, marker and line, the reference first. They differ in lightness and shape, as well as in hue."""

# A lineage shares a hue, and the subsets that matrices set side by side differ in lightness.
CELL_TYPE_COLOURS = {
    "blood cell": "#8c96a3",
    "lymphocyte": "#5b7fb5",
    "T cell": "#2f6db5",
    "CD4 T cell": "#1f78c1",
    "naive CD4 T cell": "#8fc3f0",
    "memory CD4 T cell": "#1a5fa8",
    "activated memory CD4 T cell": "#4f9be0",
    "regulatory T cell": "#0b2a5b",
    "follicular helper T cell": "#c9def7",
    "naive T cell": "#8fc3f0",
    "memory T cell": "#1a5fa8",
    "CD8 T cell": "#17b3b8",
    "naive CD8 T cell": "#9be3de",
    "memory CD8 T cell": "#0b8a8f",
    "MAIT cell": "#06484d",
    "gamma delta T cell": "#6f7bf0",
    "Vd2 gamma delta T cell": "#4a4fd0",
    "non-Vd2 gamma delta T cell": "#b0b6fa",
    "B cell": "#3f9e3a",
    "naive B cell": "#9ad46e",
    "memory B cell": "#2f8532",
    "plasma cell": "#14421a",
    "plasmablast": "#14421a",
    "NK cell": "#8a4fbf",
    "CD56bright NK cell": "#d0b0ec",
    "CD56dim NK cell": "#7a3cb0",
    "activated NK cell": "#4b1d78",
    "other innate lymphoid cell": "#b48ad8",
    "myeloid cell": "#e08a3c",
    "monocyte": "#f28e1c",
    "classical monocyte": "#f59e2e",
    "CD16 monocyte": "#c4590a",
    "intermediate monocyte": "#ffd09a",
    "macrophage": "#96552a",
    "M0 macrophage": "#cf9b72",
    "M2 macrophage": "#572c10",
    "dendritic cell": "#e8cf2a",
    "myeloid dendritic cell": "#f7e463",
    "plasmacytoid dendritic cell": "#9c8a0a",
    "activated dendritic cell": "#fff3b0",
    "granulocyte": "#d9505e",
    "neutrophil": "#d43d51",
    "immature neutrophil": "#f5938a",
    "eosinophil": "#f9b4d0",
    "basophil": "#8c1548",
    "mast cell": "#e062b4",
    "activated mast cell": "#a8267f",
    "hematopoietic progenitor": "#4d5a6b",
    "erythroid cell": "#731111",
    "platelet": "#d6c3d0",
    "non-blood cell": "#a39a85",
    "fibroblast": "#bfb48f",
    "endothelial cell": "#6f8578",
    "epithelial cell": "#857466",
    "malignant cell": "#33363b",
    "other cell": "#d3d7dc",
    "other blood cell": "#b3bac4",
}
SHADES = (0.22, -0.2, 0.42, -0.38, 0.6, -0.55)
"""How far a subset's colour lies from its parent's, towards white or black, by its place among its siblings."""

NARROW_INCHES, PAGE_INCHES = 4.2, 11.0
page_width: ContextVar[float] = ContextVar("page_width", default=PAGE_INCHES)
"""Of the page that this thread is drawing for. No figure is wider, unless it is the usual one."""


def narrow() -> bool:
    """Whether figures are being drawn for a phone, or for one column of a journal."""
    return page_width.get() < 1.2 * NARROW_INCHES


def new_figure(width: float, height: float) -> Figure:
    """A figure of that size in inches."""
    width = width if page_width.get() == PAGE_INCHES else min(width, page_width.get())
    return Figure(figsize=(width, height), layout="constrained", facecolor="white")


def levels(column: pd.Series) -> list[str]:
    """Groups or visits in their order, which a user's names for them keep."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return list(column.cat.remove_unused_categories().cat.categories)
    return in_order(column.dropna())


def tidy(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(MUTED)
    axes.tick_params(color=MUTED, labelcolor=INK, labelsize=9)
    return axes


def colours(names: Iterable[str]) -> dict[str, str]:
    return {name: PALETTE[place % len(PALETTE)] for place, name in enumerate(names)}


def cell_type_colours(names: Iterable[str]) -> dict[str, str]:
    """Each cell type's colour, which is the same in every figure and under every spelling that the tree knows."""
    tree = CellTypeTree.builtin()
    return {name: _tree_colour(match_label(str(name), tree) or str(name), tree) for name in names}


def _tree_colour(name: str, tree: CellTypeTree) -> str:
    if name in CELL_TYPE_COLOURS:
        return CELL_TYPE_COLOURS[name]
    if name not in tree or (parent := tree.types[name].parent) is None:
        shade, hue = divmod(crc32(name.casefold().encode()), len(PALETTE))
        return _shaded(PALETTE[hue], SHADES[shade % len(SHADES)])
    siblings = [node.name for node in tree.types.values() if node.parent == parent]
    unlisted = [sibling for sibling in siblings if sibling not in CELL_TYPE_COLOURS]
    return _shaded(_tree_colour(parent, tree), SHADES[unlisted.index(name) % len(SHADES)])


def _shaded(colour: str, shade: float) -> str:
    red, green, blue = np.array(to_rgb(colour)) * (1 - abs(shade)) + max(shade, 0)
    return to_hex((red, green, blue))


def plain(text: object) -> str:
    """A user's text as a label: Matplotlib would read what stands between two dollar signs as a formula."""
    return str(text).replace("$", r"\$")
