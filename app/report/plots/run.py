"""Figures for a run, and for estimates across runs."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cellbasis.core.records import Findings
from cellbasis.report.plots.composition import FLAGGED, MOST_DRAWN, MOST_NAMED, composition
from cellbasis.report.plots.rows import MOST_VECTOR_POINTS, ROW_INCHES, label, name_rows, percent_tick, strip
from cellbasis.report.plots.studies.effects import panel_grid
from cellbasis.report.plots.studies.groups import LOOKS, name_ticks
from cellbasis.report.plots.style import INK, PALETTE, cell_type_colours, levels, narrow, new_figure, tidy
from cellbasis.report.summaries import stand_out

MOST_NAMED_RUNS = 30


def run_figures(findings: Findings) -> dict[str, Figure]:
    table = findings.table.set_index("sample")
    shares, flagged = table[findings.tables["cell_types"]["cell_type"]], stand_out(table["fit_flags"])
    groups = findings.tables["groups"]["group"] if "groups" in findings.tables else None
    described = findings.tables["cell_types"]
    untrusted = set(described.loc[described["caution"] != "", "cell_type"]) if "caution" in described else set()
    is_ordered = bool(described.attrs.get("is_ordered"))
    largest_first = shares.median().sort_values(ascending=False, kind="stable").index
    return {
        "composition": composition(shares, flagged, groups, is_ordered),
        "types": _types(shares if is_ordered else shares[largest_first], flagged, untrusted),
        "fit": _fit(table),
    }


def estimates_figures(findings: Findings) -> dict[str, Figure]:
    """Every run, and every sample by itself: its estimate if one type was asked for, and otherwise its composition."""
    table = findings.table.dropna(subset="proportion").astype({"proportion": float})
    if table.empty:
        return {}
    basis = table["basis"] + ("@" + table["version"].astype("Int64").astype(str)).fillna("")
    table = table.assign(run="Run " + table["run_id"].astype(str) + ", " + basis)
    over_time = _over_time(table) if {"donor", "time"} <= set(table) else {}
    if table["cell_type"].nunique() == 1:
        return over_time | {"runs": _one_type(table)}
    shares = table.set_index(["run", "sample", "cell_type"])["proportion"].unstack(sort=False)
    runs = shares.index.get_level_values("run").to_series()
    names = [f"{sample} ({run.partition(',')[0].lower()})" for run, sample in shares.index]
    return over_time | {"runs": composition(shares.set_axis(names), pd.Series(False, names), runs)}


def _over_time(table: pd.DataFrame) -> dict[str, Figure]:
    """A line for each of a few donors. Two matrices' levels differ, so each matrix's estimates get their own."""
    points = table.dropna(subset=["donor", "time"]).drop_duplicates(
        ["basis", "version", "sample", "cell_type"], keep="last"
    )
    several = points.drop_duplicates(["basis", "version"]).shape[0] > 1
    names = points["donor"] + ", " + points["run"].str.partition(", ")[2] if several else points["donor"]
    if not len(points) or points["time"].nunique() < 2 or names.nunique() > len(LOOKS) * 2:
        return {}
    times = pd.Index(levels(points["time"]))
    points = points.assign(x=times.get_indexer(points["time"]), name=names).sort_values("x", kind="stable")
    types = table["cell_type"].unique()
    figure, panels = panel_grid(len(types), 4.0 if len(types) == 1 else 2.0, 3.0 if len(types) == 1 else 1.7)
    lines = {}
    for axes, cell_type in zip(panels, types, strict=True):
        for place, name in enumerate(names.unique()):
            own = points[(points["cell_type"] == cell_type) & (points["name"] == name)]
            _, marker, dashes = LOOKS[place % len(LOOKS)]
            [lines[label(name)]] = axes.plot(own["x"], own["proportion"], marker=marker, ls=dashes, c=PALETTE[place])
        name_ticks(axes, list(times))
        axes.yaxis.set_major_formatter(percent_tick)
        axes.set_title(label(cell_type, 26), fontsize=8.5, color=INK)
    figure.supylabel("Estimated share", fontsize=10, color=INK)
    figure.legend(
        lines.values(), lines, loc="outside lower center", ncols=3 - narrow.get(), frameon=False, title="Donor"
    )
    return {"donors": figure}


def _one_type(table: pd.DataFrame) -> Figure:
    runs, name = pd.Index(table["run"].unique()), table["cell_type"].iloc[0]
    colour, medians = cell_type_colours([name])[name], table.groupby("run", sort=False)["proportion"].median()
    if len(runs) <= MOST_NAMED_RUNS:
        figure = new_figure(9.0, 0.9 + ROW_INCHES * len(runs))
        axes, rows = figure.subplots(), np.arange(len(runs))
        strip(axes, table["proportion"], runs.get_indexer(table["run"]), colour)
        axes.vlines(medians, rows - 0.38, rows + 0.38, color=INK, linewidth=1.6)
        name_rows(axes, runs)
        axes.xaxis.set_major_formatter(percent_tick)
        axes.set_xlabel(f"{label(name)}\nEach sample, and the median", fontsize=10)
        return figure
    figure = new_figure(11.0, 3.8)
    axes, is_dense = tidy(figure.subplots()), len(table) > MOST_VECTOR_POINTS
    axes.scatter(table["run_id"], table["proportion"], 8, colour, alpha=0.4, linewidths=0, rasterized=is_dense)
    axes.scatter(table["run_id"].unique(), medians, 30, INK, marker="_")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.yaxis.set_major_formatter(percent_tick)
    axes.set_xlabel(f"Run number, for all {len(runs):,} runs\nEach sample, and the median", fontsize=10)
    axes.set_ylabel(label(name), fontsize=10)
    return figure


def _types(shares: pd.DataFrame, flagged: pd.Series, untrusted: set[str]) -> Figure:
    figure = new_figure(6.0, 1.1 + ROW_INCHES * len(shares.columns))
    axes, rows = figure.subplots(), np.arange(len(shares.columns))
    drawn = shares.sample(min(len(shares), MOST_DRAWN), random_state=0)
    colours = list(cell_type_colours(shares.columns).values())
    sound, marked = drawn[~flagged[drawn.index]], drawn[flagged[drawn.index]].dropna(how="all")
    if len(sound):
        strip(axes, sound.to_numpy().ravel(), np.tile(rows, len(sound)), colours * len(sound))
    if len(marked):
        strip(axes, marked.to_numpy().ravel(), np.tile(rows, len(marked)), FLAGGED, "X")
    axes.vlines(shares.median(), rows - 0.38, rows + 0.38, color=INK, linewidth=1.6)
    name_rows(axes, [f"{name}*" if name in untrusted else name for name in shares.columns])
    axes.xaxis.set_major_formatter(percent_tick)
    points = "Each sample" if len(drawn) == len(shares) else f"{len(drawn):,} samples at random"
    marks = "\n× a flagged sample" * bool(len(marked)) + "\n* a less certain estimate" * bool(untrusted)
    axes.set_xlabel(f"{points}, and the median{marks}", fontsize=10)
    return figure


def _fit(table: pd.DataFrame) -> Figure:
    figure = new_figure(5.0, 3.2)
    axes = tidy(figure.subplots())
    fitted = table.dropna(subset="fit_r").sort_values("fit_r")
    ranks, flagged = np.arange(1, len(fitted) + 1), stand_out(table["fit_flags"])[fitted.index].to_numpy()
    size, is_dense = (30, False) if len(fitted) <= MOST_NAMED else (12, len(fitted) > MOST_VECTOR_POINTS)
    for name, chosen, colour, marker in (("others", ~flagged, PALETTE[0], "o"), ("flagged", flagged, FLAGGED, "X")):
        values, key = fitted["fit_r"][chosen], f"{name} ({chosen.sum():,})"
        axes.scatter(ranks[chosen], values, size, colour, marker=marker, linewidths=0, label=key, rasterized=is_dense)
    axes.set(ylim=(min([0.0, *fitted["fit_r"][:1]]) - 0.02, 1.02), xlim=(0, len(fitted) + 1))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    unfitted = f"\n({len(table) - len(fitted):,} not fitted)" * (len(fitted) < len(table))
    axes.set_xlabel(f"Samples, from the worst fit to the best{unfitted}", fontsize=10)
    axes.set_ylabel("Fit (r)", fontsize=10)
    if flagged.any():
        axes.legend(loc="best", frameon=False, fontsize=9)
    return figure
