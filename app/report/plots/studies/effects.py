"""Effects in a panel for each contrast or cell type: forest plots of the types, and volcano plots of the genes."""

from collections.abc import Mapping
from math import ceil, isnan
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from cellbasis.analysis.studies.gates import ALL_CELLS, RATIO
from cellbasis.analysis.studies.model import INTERACTION, TIME
from cellbasis.analysis.studies.result import SIGNIFICANCE
from cellbasis.analysis.studies.sheet import plain_column
from cellbasis.core.records import Findings
from cellbasis.report.plots.rows import ROW_INCHES, label, name_rows
from cellbasis.report.plots.style import INK, MUTED, PALETTE, cell_type_colours, narrow, new_figure, page_width, tidy

MOST_CONTRASTS = 12
TITLE_LETTERS = 22
CAUTION = "* a less certain estimate"
NAMED_GENES = 6


def contrast_name(row: pd.Series) -> str:
    if row.get("term") == TIME:
        return f"{row['group']}\nchange, {label(row['time'], 30)}"
    continuous = pd.isna(row["reference"])
    name = (
        f"per unit of {label(plain_column(row['group']), 24)}"
        if continuous
        else f"{label(row['group'], 20)} against {label(row['reference'], 20)}"
    )
    return f"{name}\nchange, {label(row['time'], 30)}" if row.get("term") == INTERACTION else name


def effects_figure(table: pd.DataFrame) -> Figure:
    """A comparison's tested differences, with a panel for each contrast."""
    ratios = "p_plain" in table
    is_share = table.get("share_of", pd.Series(ALL_CELLS, table.index)) != RATIO
    unit = "Log2 fold change" if ratios or not is_share.any() else "Difference in points"
    if unit == "Difference in points":  # which a ratio's is not
        table = table.assign(**{name: table[name] * 100 for name in ("difference", "low", "high")})[is_share]
    return _by_type(table, "difference", unit)


def meta_figures(findings: Findings) -> dict[str, Figure]:
    pooled = findings.table.dropna(subset="effect_size")
    pooled = pooled if pooled.attrs.get("is_ordered") else pooled.sort_values("p")
    if pooled.empty:
        return {}
    summary = _by_type(pooled, "effect_size", "Pooled Hedges' g")
    return {"forest": _by_cohort(pooled, findings.tables["cohorts"]), "pooled": summary}


def _by_type(table: pd.DataFrame, effect: str, meaning: str) -> Figure:
    types = table.drop_duplicates("cell_type")
    names, colours = pd.Index(types["cell_type"]), cell_type_colours(types["cell_type"])
    labels = [_row_name(row) + "*" * bool(row["caution"]) for row in types.to_dict("records")]
    contrasts = list(table.groupby(table.apply(contrast_name, axis=1), sort=False))[:MOST_CONTRASTS]
    figure, panels = panel_grid(len(contrasts), 4.0 if len(contrasts) == 1 else 2.7, 0.7 + ROW_INCHES * len(names), 2.0)
    for axes, (title, rows) in zip(panels, contrasts, strict=True):
        places, shades = names.get_indexer(rows["cell_type"]), rows["cell_type"].map(colours).to_numpy()
        significant = (rows["q"] < SIGNIFICANCE).to_numpy()
        axes.axvline(0, color=MUTED, linewidth=0.8)
        axes.hlines(places, rows["low"], rows["high"], colors=list(shades), linewidth=2.2)
        axes.scatter(
            rows[effect],
            places,
            34,
            list(np.where(significant, shades, "white")),
            edgecolors=INK,
            linewidths=0.7,
            zorder=3,
        )
        name_rows(axes, labels)
        axes.tick_params(labelleft=_is_first_in_row(axes))
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.set_title(title, fontsize=9, color=INK)
    caution = f"\n{CAUTION}" * int((table["caution"] != "").any())
    caution += "\n† as a share of its parent" * any(
        name.rstrip("*") != own for name, own in zip(labels, names, strict=True)
    )
    figure.supxlabel(f"{meaning}, with 95% interval\nFilled where q < {SIGNIFICANCE}{caution}", fontsize=9, color=INK)
    return figure


def _row_name(row: Mapping[str, Any]) -> str:
    """A subset is marked, since its difference is in points of its parent."""
    return str(row["cell_type"]) + " †" * (row.get("share_of", ALL_CELLS) not in (ALL_CELLS, RATIO))


def _by_cohort(pooled: pd.DataFrame, effects: pd.DataFrame) -> Figure:
    """Squares grow with a cohort's weight, and the diamond spans the pooled interval."""
    cohorts, colours = pd.Index(effects["cohort"].unique()), cell_type_colours(pooled["cell_type"])
    is_alone = len(pooled) == 1
    pitch = 0.36 if is_alone else 0.19
    figure, panels = panel_grid(len(pooled), 4.2 if is_alone else 2.1, 0.75 + pitch * (len(cohorts) + 1), 1.5)
    for axes, total in zip(panels, pooled.itertuples(), strict=True):
        rows = effects[effects["cell_type"] == total.cell_type].dropna(subset="effect_size")
        places, margins, last = (
            cohorts.get_indexer(rows["cohort"]),
            ndtri(0.975) * np.sqrt(rows["variance"]),
            len(cohorts),
        )
        colour = colours[total.cell_type]
        axes.axvline(0, color=MUTED, linewidth=0.8)
        axes.hlines(places, rows["effect_size"] - margins, rows["effect_size"] + margins, color=INK, linewidth=0.9)
        axes.scatter(
            rows["effect_size"],
            places,
            8 + 90 * rows["weight"],
            colour,
            marker="s",
            edgecolors=INK,
            linewidths=0.5,
            zorder=3,
        )
        corners = [total.low, total.effect_size, total.high, total.effect_size], last + np.array([0, -0.35, 0, 0.35])
        axes.fill(*corners, facecolor=colour, edgecolor=INK, linewidth=0.7, zorder=3)
        name_rows(axes, [*(label(name, 24).replace("\\$", "$") for name in cohorts), "Pooled"])
        axes.tick_params(labelleft=_is_first_in_row(axes), labelsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        if is_alone:
            sizes = [f"n = {row.n_group} and {row.n_reference}\n" for row in rows.itertuples()]
            spans = [
                *zip(rows["effect_size"], margins, strict=True),
                (total.effect_size, total.high - total.effect_size),
            ]
            texts = [
                f"{n}{g:z.2f} [{g - by:z.2f}, {g + by:z.2f}]" for n, (g, by) in zip([*sizes, ""], spans, strict=True)
            ]
            side = axes.secondary_yaxis("right")
            side.set_ticks([*places, last], texts, fontsize=7, color=INK)
            side.tick_params(length=0)
            side.spines[:].set_visible(False)
        type_title(axes, total._asdict(), f"{q_text(total.q)}, I² = {total.i2:.0%}", total.q < SIGNIFICANCE)
    caution = f"\n{CAUTION}" * int((pooled["caution"] != "").any())
    figure.supxlabel(f"Hedges' g [95% CI], {contrast_name(pooled.iloc[0])}{caution}", fontsize=9, color=INK)
    return figure


def _is_first_in_row(axes: Axes) -> bool:
    place = axes.get_subplotspec()
    return place is None or place.is_first_col()


def panel_grid(count: int, width: float, height: float, margin: float = 0.4) -> tuple[Figure, list[Axes]]:
    """`width` and `height` are a panel's, and `margin` is the room for what all the panels of a row share."""
    most = max(1, int((page_width.get() - margin) / width + 0.5 * narrow.get()))
    rows = ceil(count / most)
    columns = ceil(count / rows)
    figure = new_figure(max(width * columns + margin, 3.6), height * rows + 0.6)
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, [tidy(axes) for axes in panels[:count]]


def type_title(axes: Axes, row: Mapping[str, Any], detail: str, significant: bool) -> None:
    name = fill(label(row["cell_type"]).replace("/", " / "), TITLE_LETTERS) + "*" * bool(row["caution"])
    parent = row.get("share_of", ALL_CELLS)
    text = "\n".join([name, *[f"of {label(parent, TITLE_LETTERS)}"] * (parent not in (ALL_CELLS, RATIO)), detail])
    axes.set_title(text, fontsize=8.5, color=INK, fontweight="bold" if significant else "normal")


def q_text(q: float) -> str:
    return "not tested" if isnan(q) else "q < 0.001" if q < 0.001 else f"q = {q:.2g}"


def differential_figures(findings: Findings) -> dict[str, Figure]:
    table = findings.table
    if table.empty:
        return {}
    keys = [key for key in ("cell_type", "term", "time", "group") if key in table]
    parts = [rows for _, rows in table.groupby(keys, dropna=False)][:MOST_CONTRASTS]
    figure, panels = panel_grid(len(parts), *((5.0, 3.8) if len(parts) == 1 else (3.0, 2.7)))
    for axes, rows in zip(panels, parts, strict=True):
        first, x, y = rows.iloc[0], rows["log2_fold_change"], -np.log10(rows["p"].clip(lower=1e-300))
        significant, colour, title = rows["q"] < SIGNIFICANCE, PALETTE[0], contrast_name(first)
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
