"""Forest plots: effects with their 95% intervals."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from cellbasis.analysis.studies.model import INTERACTION
from cellbasis.analysis.studies.result import SIGNIFICANCE
from cellbasis.core.records import Findings
from cellbasis.report.plots.rows import ROW_INCHES, label, name_rows
from cellbasis.report.plots.studies.panels import CAUTION, panel_grid, q_text, type_title
from cellbasis.report.plots.style import INK, MUTED, cell_type_colours, narrow

MOST_CONTRASTS = 12


def contrast_name(row: pd.Series) -> str:
    continuous = pd.isna(row["reference"])
    name = (
        f"per unit of {label(row['group'], 24)}"
        if continuous
        else f"{label(row['group'], 20)} against {label(row['reference'], 20)}"
    )
    return f"{name}\nchange, {label(row['time'], 30)}" if row.get("term") == INTERACTION else name


def effects_figure(table: pd.DataFrame) -> Figure:
    """A comparison's differences, with a panel for each contrast."""
    ratios = "p_plain" in table
    scaled = table.assign(**{name: table[name] * (1 if ratios else 100) for name in ("difference", "low", "high")})
    return _by_type(scaled, "difference", "Log2 ratio" if ratios else "Difference in percentage points")


def meta_figures(findings: Findings) -> dict[str, Figure]:
    pooled = findings.table.dropna(subset="effect_size").sort_values("p")
    if pooled.empty:
        return {}
    summary = _by_type(pooled, "effect_size", "Pooled Hedges' g")
    return {"forest": _by_cohort(pooled, findings.tables["cohorts"]), "pooled": summary}


def _by_type(table: pd.DataFrame, effect: str, meaning: str) -> Figure:
    types = table.drop_duplicates("cell_type")
    names, colours = pd.Index(types["cell_type"]), cell_type_colours(types["cell_type"])
    labels = [name + "*" * bool(caution) for name, caution in zip(names, types["caution"], strict=True)]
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
    caution = f"; {CAUTION}" * int((table["caution"] != "").any() and not narrow.get())
    figure.supxlabel(f"{meaning}, with 95% interval\nFilled where q < {SIGNIFICANCE}{caution}", fontsize=9, color=INK)
    return figure


def _by_cohort(pooled: pd.DataFrame, effects: pd.DataFrame) -> Figure:
    """Squares grow with a cohort's weight, and the diamond spans the pooled interval."""
    cohorts, colours = pd.Index(effects["cohort"].unique()), cell_type_colours(pooled["cell_type"])
    figure, panels = panel_grid(len(pooled), 2.1, 0.75 + 0.19 * (len(cohorts) + 1), 1.5)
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
        type_title(
            axes, total.cell_type, total.caution, f"{q_text(total.q)}, I² = {total.i2:.0%}", total.q < SIGNIFICANCE
        )
    caution = f"\n{CAUTION}" * int((pooled["caution"] != "").any())
    figure.supxlabel(f"Hedges' g, {contrast_name(pooled.iloc[0])}, with 95% interval{caution}", fontsize=9, color=INK)
    return figure


def _is_first_in_row(axes: Axes) -> bool:
    place = axes.get_subplotspec()
    return place is None or place.is_first_col()
