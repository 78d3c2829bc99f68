"""Figures for a run, and for estimates across runs."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cellbasis.core.records import Findings
from cellbasis.report.plots import parts
from cellbasis.report.plots.composition import FLAGGED, MOST_DRAWN, MOST_NAMED, composition
from cellbasis.report.plots.groups import LOOKS, name_ticks
from cellbasis.report.plots.parts import label
from cellbasis.report.plots.style import INK, PALETTE, cell_type_colours, levels
from cellbasis.report.summaries import stand_out

MOST_NAMED_RUNS = 30


def run_figures(findings: Findings) -> dict[str, Figure]:
    table = findings.table.set_index("sample")
    described = findings.tables["cell_types"]
    shares, flagged = table[described["cell_type"]], stand_out(table["fit_flags"])
    groups = findings.tables["groups"]["group"] if "groups" in findings.tables else None
    untrusted = set(described.loc[described["caution"] != "", "cell_type"]) if "caution" in described else set()
    is_ordered = bool(described.attrs.get("is_ordered"))
    largest_first = shares.median().sort_values(ascending=False, kind="stable").index
    return {
        "composition": composition(shares, flagged, groups, is_ordered),
        "types": _types(shares if is_ordered else shares[largest_first], flagged, untrusted),
        "fit": _fit(table, flagged),
    }


def estimates_figures(findings: Findings) -> dict[str, Figure]:
    """Every run, and every sample by itself: its estimate if one type was asked for, and otherwise its composition."""
    table = findings.table.dropna(subset="proportion").astype({"proportion": float})
    if table.empty:
        return {}
    basis = table["basis"] + ("@" + table["version"].astype("Int64").astype(str)).fillna("")
    table = table.assign(matrix=basis, run="Run " + table["run_id"].astype(str) + ", " + basis)
    over_time = _over_time(table) if {"donor", "time"} <= set(table) else {}
    if table["cell_type"].nunique() == 1:
        return over_time | {"runs": _one_type(table)}
    shares = table.set_index(["run", "sample", "cell_type"])["proportion"].unstack(sort=False)
    runs = shares.index.get_level_values("run").to_series()
    names = [f"{sample} ({run.partition(',')[0].lower()})" for run, sample in shares.index]
    return over_time | {"runs": composition(shares.set_axis(names), pd.Series(False, names), runs)}


def _over_time(table: pd.DataFrame) -> dict[str, Figure]:
    """A line for each of a few donors. Two matrices' levels differ, so each matrix's estimates get their own."""
    points = table.dropna(subset=["donor", "time"]).drop_duplicates(["matrix", "sample", "cell_type"], keep="last")
    names = points["donor"] + ", " + points["matrix"] if points["matrix"].nunique() > 1 else points["donor"]
    if not len(points) or points["time"].nunique() < 2 or names.nunique() > len(LOOKS) * 2:
        return {}
    times = pd.Index(levels(points["time"]))
    points = points.assign(x=times.get_indexer(points["time"]), name=names).sort_values("x", kind="stable")
    types = table["cell_type"].unique()
    figure, panels = parts.panel_grid(len(types), 4.0 if len(types) == 1 else 2.0, 3.0 if len(types) == 1 else 1.7)
    lines = {}
    for axes, cell_type in zip(panels, types, strict=True):
        for place, name in enumerate(names.unique()):
            own = points[(points["cell_type"] == cell_type) & (points["name"] == name)]
            _, marker, dashes = LOOKS[place % len(LOOKS)]
            [lines[label(name)]] = axes.plot(own["x"], own["proportion"], marker=marker, ls=dashes, c=PALETTE[place])
        name_ticks(axes, list(times))
        axes.yaxis.set_major_formatter(parts.percent_tick)
        axes.set_title(label(cell_type, 26), fontsize=8.5, color=INK)
    figure.supylabel("Estimated share", fontsize=10, color=INK)
    parts.legend_below(figure, lines, title="Donor")
    return {"donors": figure}


def _one_type(table: pd.DataFrame) -> Figure:
    runs, name = pd.Index(table["run"].unique()), table["cell_type"].iloc[0]
    colour, medians = cell_type_colours([name])[name], table.groupby("run", sort=False)["proportion"].median()
    if len(runs) <= MOST_NAMED_RUNS:
        figure, axes = parts.row_axes(runs, 9.0, 0.9)
        parts.strip(axes, table["proportion"], runs.get_indexer(table["run"]), colour)
        parts.mark_medians(axes, medians)
        axes.xaxis.set_major_formatter(parts.percent_tick)
        axes.set_xlabel(f"{label(name)}\nEach sample, and the median", fontsize=10)
        return figure
    figure, axes = parts.new_axes(11.0, 3.8)
    is_dense = len(table) > parts.MOST_VECTOR_POINTS
    axes.scatter(table["run_id"], table["proportion"], 8, colour, alpha=0.4, linewidths=0, rasterized=is_dense)
    axes.scatter(table["run_id"].unique(), medians, 30, INK, marker="_")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.yaxis.set_major_formatter(parts.percent_tick)
    axes.set_xlabel(f"Run number, for all {len(runs):,} runs\nEach sample, and the median", fontsize=10)
    axes.set_ylabel(label(name), fontsize=10)
    return figure


def _types(shares: pd.DataFrame, flagged: pd.Series, untrusted: set[str]) -> Figure:
    figure, axes = parts.row_axes([f"{name}*" if name in untrusted else name for name in shares.columns], 6.0, 1.1)
    drawn, rows = shares.sample(min(len(shares), MOST_DRAWN), random_state=0), np.arange(len(shares.columns))
    colours = list(cell_type_colours(shares.columns).values())
    sound, marked = drawn[~flagged[drawn.index]], drawn[flagged[drawn.index]].dropna(how="all")
    if len(sound):
        parts.strip(axes, sound.to_numpy().ravel(), np.tile(rows, len(sound)), colours * len(sound))
    if len(marked):
        parts.strip(axes, marked.to_numpy().ravel(), np.tile(rows, len(marked)), FLAGGED, "X")
    parts.mark_medians(axes, shares.median())
    axes.xaxis.set_major_formatter(parts.percent_tick)
    points = "Each sample" if len(drawn) == len(shares) else f"{len(drawn):,} samples at random"
    marks = "\n× a flagged sample" * bool(len(marked)) + "\n* a less certain estimate" * bool(untrusted)
    axes.set_xlabel(f"{points}, and the median{marks}", fontsize=10)
    return figure


def _fit(table: pd.DataFrame, flagged: pd.Series) -> Figure:
    figure, axes = parts.new_axes(5.0, 3.2)
    fitted = table.dropna(subset="fit_r").sort_values("fit_r")
    ranks, flagged = np.arange(1, len(fitted) + 1), flagged[fitted.index].to_numpy()
    size, is_dense = (30, False) if len(fitted) <= MOST_NAMED else (12, len(fitted) > parts.MOST_VECTOR_POINTS)
    for name, chosen, colour, marker in (("others", ~flagged, PALETTE[0], "o"), ("flagged", flagged, FLAGGED, "X")):
        values, counted = fitted["fit_r"][chosen], f"{name} ({chosen.sum():,})"
        axes.scatter(ranks[chosen], values, size, colour, marker=marker, lw=0, label=counted, rasterized=is_dense)
    axes.set(ylim=(min([0.0, *fitted["fit_r"][:1]]) - 0.02, 1.02), xlim=(0, len(fitted) + 1))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    unfitted = f"\n({len(table) - len(fitted):,} not fitted)" * (len(fitted) < len(table))
    axes.set_xlabel(f"Samples, from the worst fit to the best{unfitted}", fontsize=10)
    axes.set_ylabel("Fit (r)", fontsize=10)
    if flagged.any():
        axes.legend(loc="best", frameon=False, fontsize=9)
    return figure
