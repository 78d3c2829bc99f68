"""Figures for a run, and for estimates across runs."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cellbasis.core.records import Findings
from cellbasis.report.plots.composition import FLAGGED, MOST_DRAWN, MOST_NAMED, composition
from cellbasis.report.plots.rows import MOST_VECTOR_POINTS, ROW_INCHES, label, name_rows, percent_tick, strip
from cellbasis.report.plots.style import INK, PALETTE, cell_type_colours, new_figure, tidy
from cellbasis.report.summaries import stand_out

MOST_NAMED_RUNS = 30


def run_figures(findings: Findings) -> dict[str, Figure]:
    table = findings.table.set_index("sample")
    shares, flagged = table[findings.tables["cell_types"]["cell_type"]], stand_out(table["fit_flags"])
    groups = findings.tables["groups"]["group"] if "groups" in findings.tables else None
    described = findings.tables["cell_types"]
    untrusted = set(described.loc[described["caution"] != "", "cell_type"]) if "caution" in described else set()
    return {
        "composition": composition(shares, flagged, groups),
        "types": _types(shares, flagged, untrusted),
        "fit": _fit(table),
    }


def estimates_figures(findings: Findings) -> dict[str, Figure]:
    """Every run, and every sample by itself: its estimate if one type was asked for, and otherwise its composition."""
    table = findings.table.dropna(subset="proportion").astype({"proportion": float})
    if table.empty:
        return {}
    basis = table["basis"] + ("@" + table["version"].astype("Int64").astype(str)).fillna("")
    table = table.assign(run="Run " + table["run_id"].astype(str) + ", " + basis)
    if table["cell_type"].nunique() == 1:
        return {"runs": _one_type(table)}
    shares = table.set_index(["run", "sample", "cell_type"])["proportion"].unstack(sort=False)
    runs = shares.index.get_level_values("run").to_series()
    names = [f"{sample} ({run.partition(',')[0].lower()})" for run, sample in shares.index]
    return {"runs": composition(shares.set_axis(names), pd.Series(False, names), runs)}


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
    shares = shares[shares.median().sort_values(ascending=False, kind="stable").index]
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
    marks = "\n× a flagged sample" * bool(len(marked)) + "\n* did not follow cytometry" * bool(untrusted)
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
