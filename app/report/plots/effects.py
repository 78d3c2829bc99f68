"""Effects in a panel for each contrast or cell type: forest plots of the types, and volcano plots of the genes."""

from collections.abc import Mapping
from math import isnan
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from cellbasis.analysis.studies.gates import ALL_CELLS, RATIO, is_subset
from cellbasis.analysis.studies.model import INTERACTION, TIME
from cellbasis.analysis.studies.result import SIGNIFICANCE
from cellbasis.analysis.studies.sheet import plain_column
from cellbasis.core.records import Findings
from cellbasis.report.plots.parts import ROW_INCHES, label, name_rows, name_side, outlined, panel_grid
from cellbasis.report.plots.style import INK, MUTED, PALETTE, cell_type_colours

MOST_CONTRASTS = 12
TITLE_LETTERS = 22
CAUTION = "* a less certain estimate"
INTERVAL = "{0.effect_size:z.2f} [{0.low:z.2f}, {0.high:z.2f}]"
NAMED_GENES = 6


def contrast_name(row: pd.Series) -> str:
    if row.get("term") == TIME:
        name = str(row["group"])
    elif pd.isna(row["reference"]):
        name = f"per unit of {label(plain_column(row['group']), 24)}"
    else:
        name = f"{label(row['group'], 20)} against {label(row['reference'], 20)}"
    return f"{name}\nchange, {label(row['time'], 30)}" if row.get("term") in (TIME, INTERACTION) else name


def by_contrast(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return list(table.groupby(table.apply(contrast_name, axis=1), sort=False))[:MOST_CONTRASTS]


def with_parents(tests: pd.DataFrame) -> pd.DataFrame:
    """An older record has no `share_of`, since it tested every type as a share of all cells."""
    return tests.assign(share_of=tests.get("share_of", ALL_CELLS))


def effects_figure(table: pd.DataFrame) -> Figure:
    """A comparison's tested differences, with a panel for each contrast."""
    is_share = table["share_of"] != RATIO
    unit = "Log2 fold change" if "p_plain" in table or not is_share.any() else "Difference in points"
    if unit == "Difference in points":  # which a ratio's is not
        table = table.assign(**{name: table[name] * 100 for name in ("difference", "low", "high")})[is_share]
    return _by_type(table, "difference", unit)


def meta_figures(findings: Findings) -> dict[str, Figure]:
    pooled = with_parents(findings.table.dropna(subset="effect_size"))
    pooled = pooled if pooled.attrs.get("is_ordered") else pooled.sort_values("p")
    if pooled.empty:
        return {}
    summary = _by_type(pooled, "effect_size", "Pooled Hedges' g")
    return {"forest": _by_cohort(pooled, findings.tables["cohorts"]), "pooled": summary}


def _by_type(table: pd.DataFrame, effect: str, meaning: str) -> Figure:
    types = table.drop_duplicates("cell_type")
    names, colours = pd.Index(types["cell_type"]), cell_type_colours(types["cell_type"])
    # A subset is marked, since its difference is in points of its parent.
    labels = names + np.where(is_subset(types), " †", "") + np.where(types["caution"].astype(bool), "*", "")
    width = 4.0 if len(contrasts := by_contrast(table)) == 1 else 2.7
    figure, panels = panel_grid(len(contrasts), width, 0.7 + ROW_INCHES * len(names), 2.0, sharey=True)
    for axes, (title, rows) in zip(panels, contrasts, strict=True):
        places, shades = names.get_indexer(rows["cell_type"]), rows["cell_type"].map(colours).to_numpy()
        axes.axvline(0, color=MUTED, linewidth=0.8)
        axes.hlines(places, rows["low"], rows["high"], colors=list(shades), linewidth=2.2)
        outlined(axes, rows[effect], places, 34, list(np.where(rows["q"] < SIGNIFICANCE, shades, "white")), 0.7)
        name_rows(axes, labels)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.set_title(title, fontsize=9, color=INK)
    caution = f"\n{CAUTION}" * int((table["caution"] != "").any())
    caution += "\n† as a share of its parent" * int(is_subset(types).any())
    figure.supxlabel(f"{meaning}, with 95% interval\nFilled where q < {SIGNIFICANCE}{caution}", fontsize=9, color=INK)
    return figure


def _by_cohort(pooled: pd.DataFrame, effects: pd.DataFrame) -> Figure:
    """Squares grow with a cohort's weight, and the diamond spans the pooled interval."""
    cohorts, colours = pd.Index(effects["cohort"].unique()), cell_type_colours(pooled["cell_type"])
    is_alone, last = len(pooled) == 1, len(cohorts)
    width, pitch = (4.2, 0.36) if is_alone else (2.1, 0.19)
    figure, panels = panel_grid(len(pooled), width, 0.75 + pitch * (len(cohorts) + 1), 1.5, sharey=True)
    margins = ndtri(0.975) * np.sqrt(effects["variance"])
    effects = effects.assign(low=effects["effect_size"] - margins, high=effects["effect_size"] + margins)
    for axes, total in zip(panels, pooled.itertuples(), strict=True):
        rows = effects[effects["cell_type"] == total.cell_type].dropna(subset="effect_size")
        places, colour = cohorts.get_indexer(rows["cohort"]), colours[total.cell_type]
        axes.axvline(0, color=MUTED, linewidth=0.8)
        axes.hlines(places, rows["low"], rows["high"], color=INK, linewidth=0.9)
        outlined(axes, rows["effect_size"], places, 8 + 90 * rows["weight"], colour, 0.5, marker="s")
        corners = [total.low, total.effect_size, total.high, total.effect_size], last + np.array([0, -0.35, 0, 0.35])
        axes.fill(*corners, facecolor=colour, edgecolor=INK, linewidth=0.7, zorder=3)
        name_rows(axes, [*(label(name, 24).replace("\\$", "$") for name in cohorts), "Pooled"])
        axes.tick_params(labelsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        if is_alone:
            texts = [f"n = {row.n_group} and {row.n_reference}\n{INTERVAL.format(row)}" for row in rows.itertuples()]
            name_side(axes, "right", [*places, last], [*texts, INTERVAL.format(total)], fontsize=7)
        type_title(axes, total._asdict(), f"{q_text(total.q)}, I² = {total.i2:.0%}", total.q < SIGNIFICANCE)
    caution = f"\n{CAUTION}" * int((pooled["caution"] != "").any())
    figure.supxlabel(f"Hedges' g [95% CI], {contrast_name(pooled.iloc[0])}{caution}", fontsize=9, color=INK)
    return figure


def type_title(axes: Axes, row: Mapping[str, Any], detail: str, significant: bool) -> None:
    name = fill(label(row["cell_type"]).replace("/", " / "), TITLE_LETTERS) + "*" * bool(row["caution"])
    parent = row["share_of"]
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
