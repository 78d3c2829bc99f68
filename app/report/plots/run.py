"""Figures for a run, from one sample to many thousands."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from cellbasis.core.records import Findings
from cellbasis.report.plots.rows import ROW_INCHES, label, name_rows, percent_tick, strip
from cellbasis.report.plots.style import INK, PALETTE, new_figure, tidy

MOST_COLOURS = 12
"""More than this cannot be told apart in a stack. The plot by type shows them all."""
MOST_NAMED = 60
MOST_RUNS = 30
MOST_DRAWN = 500
RARER = "#cbd2d9"


def run_figures(findings: Findings) -> dict[str, Figure]:
    table = findings.table.set_index("sample")
    shares = _commonest_first(table[findings.tables["cell_types"]["cell_type"]])
    return {"composition": _composition(shares), "types": _types(shares), "fit": _fit(table)}


def estimates_figures(findings: Findings) -> dict[str, Figure]:
    """The latest runs: each sample's estimate if one type was asked for, and otherwise each run's mean composition."""
    table = findings.table
    table = table[table["run_id"].isin(table["run_id"].unique()[-MOST_RUNS:])]
    if table.empty:
        return {}
    basis = table["basis"] + ("@" + table["version"].astype(str)).fillna("")
    table = table.assign(run="Run " + table["run_id"].astype(str) + ", " + basis)
    runs = pd.Index(table["run"].unique())
    if table["cell_type"].nunique() > 1:
        means = table.pivot_table("proportion", "run", "cell_type").reindex(runs)
        return {"runs": _composition(_commonest_first(means))} if len(means.columns) else {}
    figure = new_figure(9.0, 0.9 + ROW_INCHES * len(runs))
    axes = figure.subplots()
    strip(axes, table["proportion"].astype(float), runs.get_indexer(table["run"]), PALETTE[0])
    name_rows(axes, runs)
    axes.xaxis.set_major_formatter(percent_tick)
    axes.set_xlabel(f"{label(table['cell_type'].iloc[0])} in each sample", fontsize=10)
    return {"runs": figure}


def _commonest_first(shares: pd.DataFrame) -> pd.DataFrame:
    return shares[shares.mean().sort_values(ascending=False, kind="stable").index]


def _composition(shares: pd.DataFrame) -> Figure:
    """Stacked from the commonest type up. A stack cannot show a negative estimate, so that counts as zero here."""
    stack, named = shares.clip(lower=0).fillna(0), len(shares) <= MOST_NAMED
    if not named:
        stack = stack.sort_values(stack.columns[0])
        stack = stack.iloc[np.linspace(0, len(stack) - 1, min(len(stack), MOST_DRAWN)).round().astype(int)]
    kept = len(stack.columns) if len(stack.columns) <= MOST_COLOURS + 1 else MOST_COLOURS
    layers = [(label(name), stack[name], colour) for name, colour in zip(stack.columns[:kept], PALETTE, strict=False)]
    if rarer := len(stack.columns) - kept:
        layers.append((f"{rarer} rarer types", stack.iloc[:, kept:].sum(axis=1), RARER))
    figure = new_figure(min(11.0, 4.5 + 0.45 * len(stack)), 4.4)
    axes = tidy(figure.subplots())
    places, floor = np.arange(len(stack)), np.zeros(len(stack))
    for _, heights, colour in layers:
        if named:
            axes.bar(places, heights, 0.86, bottom=floor, color=colour, edgecolor="white", linewidth=0.5)
        else:
            axes.fill_between(places, floor, floor + heights, step="mid", color=colour, linewidth=0, rasterized=True)
        floor = floor + heights.to_numpy()
    if named:
        names = [label(name, 22) for name in stack.index]
        axes.set_xticks(places, names, rotation=60, ha="right", rotation_mode="anchor", fontsize=8)
    else:
        axes.set_xticks([])
        spread = f"{len(stack):,} evenly spread among " * (len(stack) < len(shares))
        axes.set_xlabel(f"{spread}{len(shares):,} samples, in order of {layers[0][0]}", fontsize=10)
    axes.set(xlim=(-0.6, len(stack) - 0.4), ylim=(0, max(1.0, floor.max())))
    axes.yaxis.set_major_formatter(percent_tick)
    handles = [Patch(color=colour, label=name) for name, _, colour in reversed(layers)]
    figure.legend(handles=handles, loc="outside right upper", frameon=False, fontsize=9, handlelength=1)
    return figure


def _types(shares: pd.DataFrame) -> Figure:
    figure = new_figure(6.0, 0.9 + ROW_INCHES * len(shares.columns))
    axes = figure.subplots()
    drawn = shares.sample(min(len(shares), MOST_DRAWN), random_state=0)
    rows = np.arange(len(shares.columns))
    strip(axes, drawn.to_numpy().ravel(), np.tile(rows, len(drawn)), PALETTE[0])
    axes.vlines(shares.median(), rows - 0.38, rows + 0.38, color=INK, linewidth=1.6)
    name_rows(axes, shares.columns)
    axes.xaxis.set_major_formatter(percent_tick)
    points = "Each sample" if len(drawn) == len(shares) else f"{len(drawn):,} samples at random"
    axes.set_xlabel(f"{points}, and the median", fontsize=10)
    return figure


def _fit(table: pd.DataFrame) -> Figure:
    figure = new_figure(5.0, 3.2)
    axes = tidy(figure.subplots())
    fitted = table.dropna(subset="fit_r").sort_values("fit_r")
    ranks, flagged = np.arange(1, len(fitted) + 1), (fitted["fit_flags"] != "").to_numpy()
    for name, chosen, colour, marker in (("no flag", ~flagged, PALETTE[0], "o"), ("flagged", flagged, PALETTE[5], "X")):
        size, many = (30, False) if len(fitted) <= MOST_NAMED else (10, True)
        values = fitted["fit_r"][chosen]
        name = f"{name} ({chosen.sum():,})"
        axes.scatter(ranks[chosen], values, size, colour, marker=marker, linewidths=0, label=name, rasterized=many)
    axes.set(ylim=(min([0.0, *fitted["fit_r"][:1]]) - 0.02, 1.02), xlim=(0, len(fitted) + 1))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    unfitted = f" ({len(table) - len(fitted):,} not fitted)" * (len(fitted) < len(table))
    axes.set_xlabel(f"Samples, from the worst fit to the best{unfitted}", fontsize=10)
    axes.set_ylabel("Fit (r)", fontsize=10)
    axes.legend(loc="lower right", frameon=False, fontsize=9)
    return figure
