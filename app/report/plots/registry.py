"""Figures for what the store holds: a matrix, two versions' differences, one gene, and where the sorts are thin."""

from itertools import cycle

import numpy as np
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, PercentFormatter

from cellbasis.core.records import Findings
from cellbasis.report.plots import parts
from cellbasis.report.plots.parts import label
from cellbasis.report.plots.style import INK, MUTED, PALETTE, SEQUENTIAL, narrow
from cellbasis.report.summaries import ENOUGH_SAMPLES

UNITS = {"tpm": "RNA-seq (TPM)", "intensity": "Arrays (intensity)"}
MOST_DATASETS = 15
MOST_COLUMNS, MOST_COLUMNS_ON_PHONE = 44, 8
DEPTHS = {
    "none": (0, "#f4f6f8"),
    f"under {ENOUGH_SAMPLES}": (1, "#f6c866"),
    f"{ENOUGH_SAMPLES} to 9": (ENOUGH_SAMPLES, "#b3d7f0"),
    "10 or more": (10, PALETTE[0]),
}
MOST_NAMED_GENES = 80


def gene_figures(findings: Findings) -> dict[str, Figure]:
    """A panel for each unit, since TPM and intensities cannot share an axis. Shape backs up colour."""
    samples = findings.tables["samples"]
    if samples.empty:
        return {}
    rows = {name: row for row, name in enumerate(samples["cell_type"].unique())}
    units = [unit for unit in UNITS if unit in set(samples["unit"])]
    datasets = samples["dataset"].value_counts().index
    looks = dict(zip(datasets[:MOST_DATASETS], zip(PALETTE, cycle("os^Dv")), strict=False))
    height = max(0.6 + parts.ROW_INCHES * len(rows), 0.2 + 0.22 * len(looks))
    figure, panels = parts.panel_grid(len(units), 8.0 / len(units), height, 3.0, sharey=True)
    for axes, unit in zip(panels, units, strict=True):
        in_unit = samples[samples["unit"] == unit].assign(value=lambda table: table["value"].clip(lower=0))
        for dataset, points in in_unit.groupby("dataset"):
            parts.strip(axes, points["value"], points["cell_type"].map(rows), *looks.get(dataset, (MUTED, "o")))
        medians = in_unit.groupby("cell_type")["value"].median()
        parts.mark_medians(axes, medians, medians.index.map(rows))
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        axes.set_xlim(-0.15 if in_unit["value"].min() < 10 else 8, 1.5 * max(10, in_unit["value"].max()))
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if narrow() else "{x:,.0f}")
        axes.set_xlabel(f"{UNITS[unit]}, with the median", fontsize=10)
        parts.name_rows(axes, rows)
    keys = {label(name, 28): parts.key(*look) for name, look in looks.items()}
    keys |= {f"{len(datasets) - len(looks)} more": parts.key(MUTED)} if len(datasets) > len(looks) else {}
    parts.legend_beside(figure, keys)
    return {"expression": figure}


def coverage_figures(findings: Findings) -> dict[str, Figure]:
    """Cell types down, and each platform's disease states across."""
    if (grid := findings.tables["grid"]).empty:
        return {}
    counts = grid.pivot(index="cell_type", columns=["platform", "disease"], values="n_samples")
    counts = counts.reindex(findings.table["cell_type"]).fillna(0).astype(int)
    pairs = len(counts.columns)
    most = MOST_COLUMNS_ON_PHONE if narrow() else MOST_COLUMNS
    counts = counts[counts.sum().nlargest(most).index].sort_index(axis=1)
    figure, axes = parts.new_axes(min(12.0, 5.0 + 0.5 * len(counts.columns)), 3.2 + 0.22 * len(counts))
    floors, shades = zip(*DEPTHS.values(), strict=True)
    norm = BoundaryNorm([*floors, max(11, counts.max(axis=None) + 1)], len(shades))
    axes.pcolormesh(counts, cmap=ListedColormap(shades), norm=norm, edgecolors="white", linewidth=1)
    for row, column in np.argwhere(counts.to_numpy()):
        count = counts.iat[row, column]
        ink = "white" if count >= floors[-1] else INK
        axes.text(column + 0.5, row + 0.55, count, ha="center", va="center", fontsize=7.5, color=ink, in_layout=False)
    axes.set_yticks(np.arange(len(counts)) + 0.5, map(label, counts.index))
    diseases = [label(disease, 26) for _, disease in counts.columns]
    axes.set_xticks(np.arange(len(diseases)) + 0.5, diseases, **parts.SLANTED)
    platforms, starts, widths = np.unique(counts.columns.get_level_values(0), return_index=True, return_counts=True)
    names = [label(platform, 22 if narrow() else 40) for platform in platforms]
    slant = parts.SLANTED | {"rotation": 80 if narrow() else 35, "ha": "left"}
    parts.name_side(axes, "top", starts + widths / 2, names, fontsize=8.5, **slant)
    axes.vlines(starts[1:], 0, len(counts), color=MUTED, linewidth=0.9)
    parts.bare(axes, 8.5).invert_yaxis()
    if pairs > most:
        axes.set_xlabel(f"The {most} largest of {pairs} pairs\nof platform and disease", fontsize=9)
    parts.legend_beside(figure, {depth: Patch(color=shade) for depth, (_, shade) in DEPTHS.items()}, "Samples")
    return {"grid": figure}


def basis_figures(findings: Findings) -> dict[str, Figure]:
    """Each gene as a share of its highest value, grouped by the type where that is and the most specific first."""
    values = findings.tables["values"].set_index("gene").clip(lower=0)
    shares = values.div(values.max(axis=1), axis=0).fillna(0)
    shares = shares.iloc[np.lexsort((shares.sum(axis=1), shares.to_numpy().argmax(axis=1)))]
    named = len(shares) <= MOST_NAMED_GENES and not narrow()
    figure, axes = parts.new_axes(
        11.0, 1.1 + 0.5 * (named or narrow()) + parts.ROW_INCHES * max(len(shares.columns), 7)
    )
    genes = [label(gene, 16) for gene in shares.index] if named else []
    image = parts.heatmap(axes, shares.T, genes, parts.UPRIGHT, cmap=SEQUENTIAL, vmin=0, vmax=1)
    axes.set_xlabel(f"{len(shares):,} genes, grouped by\nthe type in which each is highest", fontsize=10)
    place = "top" if narrow() else "right"
    bar = figure.colorbar(image, format=PercentFormatter(1), location=place, pad=0.015, aspect=28)
    bar.set_label("Of the gene's highest", fontsize=9)
    parts.bare(bar.ax, 8)
    return {"heatmap": figure}


def diff_figures(findings: Findings) -> dict[str, Figure]:
    values = findings.tables["values"]
    if values.empty:
        return {}
    medians = values.groupby("cell_type")["log2_change"].median()
    values = values.sample(min(len(values), parts.MOST_POINTS), random_state=0)
    figure, axes = parts.row_axes(medians.index, 8.5, 0.9)
    axes.axvline(0, color=MUTED, linewidth=0.8)
    parts.strip(axes, values["log2_change"], medians.index.get_indexer(values["cell_type"]), PALETTE[0])
    parts.mark_medians(axes, medians)
    axes.set_xlabel("log2 change of each gene,\nand the median", fontsize=10)
    return {"changes": figure}


def worth_figures(findings: Findings) -> dict[str, Figure]:
    """Cell types × datasets, on cytometry and in simulation. A grey cell could not be compared."""
    table, figures = findings.tables["cell_types"], {}
    datasets = table["dataset"].unique()
    scores = {"cytometry": ("r_gain", "r with cytometry"), "simulation": ("recovered_gain", "the share recovered")}
    for name, (score, words) in scores.items():
        gains = table.pivot(index="cell_type", columns="dataset", values=score)[datasets].dropna(how="all")
        if gains.empty:
            continue
        figures[name], axes = parts.new_axes(4.5 + 0.35 * len(datasets), 2.2 + parts.ROW_INCHES * len(gains))
        limit = max(0.1, gains.abs().max(axis=None))
        axes.set_facecolor(MUTED)
        image = parts.heatmap(
            axes, gains, parts.distinct_labels(datasets, 24), parts.UPRIGHT, cmap="RdBu", vmin=-limit, vmax=limit
        )
        bar = figures[name].colorbar(image, location="top", aspect=30)
        bar.set_label(f"What the dataset adds to\n{words} (grey: not compared)", fontsize=9)
    return figures
