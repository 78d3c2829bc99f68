"""One figure for each analysis of the atlas."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from scipy.cluster.hierarchy import dendrogram

from cellbasis.analysis.atlas.modules import z_scores
from cellbasis.core.records import Findings
from cellbasis.report.plots.style import DIVERGING, INK, MUTED, PALETTE, SEQUENTIAL, colours, new_figure, plain, tidy

SHAPES = "os^DvPX"
MOST_SETS = 45
FAMILIAR = ("ACTB", "GAPDH", "B2M", "HPRT1", "PPIA", "RPLP0", "TBP")
"""Genes that labs commonly take for housekeeping."""

Z_LABEL = "log₂(TPM + 1), standardised across types"


def markers_figure(findings: Findings) -> Figure:
    counts, top = findings.tables["cell_types"], findings.tables["top_markers"].set_index("gene")
    if top.empty:
        return _message("No marker was found.")
    figure = new_figure(max(9.0, 5.5 + 0.115 * len(top)), 1.9 + 0.28 * len(counts))
    heat, bars = figure.subplots(1, 2, width_ratios=[max(3.5, 0.115 * len(top)), 2.2], sharey=True)
    places = np.arange(len(counts))
    for shift, column, name, colour in ((-0.2, "markers_tpm", "TPM", 0), (0.2, "markers_tpm_tmm", "TPM_TMM", 1)):
        bars.barh(places + shift, counts[column], 0.4, label=name, color=PALETTE[colour])
    tidy(bars).set_xlabel("Markers")
    bars.legend(frameon=False, fontsize=8, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    image = _heatmap(heat, z_scores(top).T, cmap=DIVERGING, vmin=-3, vmax=3)
    heat.set_xticks(range(len(top)), map(plain, top.index), rotation=90, fontsize=7)
    figure.colorbar(image, ax=bars, label="Expression (z-score)", shrink=0.8)
    heat.set_yticks(places, map(plain, counts["cell_type"]), fontsize=9)
    heat.set_title("The strongest markers of each type", fontsize=10)
    return figure


def modules_figure(findings: Findings) -> Figure:
    """Genes keep the dendrogram's order within their module."""
    summary, genes = findings.tables["modules"], findings.table
    profiles = findings.tables["profiles"].set_index("gene").query("module > 0").sort_values("module", kind="stable")
    if summary.empty:
        return _message("No module was found.")
    scores, connected = z_scores(profiles.drop(columns="module")), "module_connectivity" in genes
    width = 1.5 + 0.3 * scores.shape[1]
    figure = new_figure(width + 5.5 + 2 * connected, max(5.0, 2.8 + 0.26 * len(summary)))
    heat, *others = figure.subplots(
        1, 1 + connected, squeeze=False, sharey=True, width_ratios=[width, 2][: 1 + connected]
    )[0]
    # A band per module, all of one height, so that a small module is as legible as a large one.
    for place, (_, band) in enumerate(scores.groupby(profiles["module"])):
        extent = (-0.5, scores.shape[1] - 0.5, place + 0.45, place - 0.45)
        image = _heatmap(heat, band, cmap=DIVERGING, vmin=-3, vmax=3, extent=extent)
    heat.set_ylim(len(summary) - 0.5, -0.5)
    heat.set_xticks(range(scores.shape[1]), map(plain, scores), rotation=45, ha="right", rotation_mode="anchor")
    names = [
        f"{row.module}  {', '.join(row.top_genes.split(', ')[:3])}  (n = {row.genes:,})" for row in summary.itertuples()
    ]
    heat.set_yticks(range(len(summary)), map(plain, names), fontsize=8)
    heat.set_title("Co-expression modules" if connected else "Modules of marker genes", fontsize=10)
    for axes in others:
        spans = (
            genes.groupby("module")["module_connectivity"].quantile([0.05, 0.5, 0.95]).unstack().loc[summary["module"]]
        )
        axes.hlines(range(len(spans)), spans[0.05], spans[0.95], color=MUTED)
        axes.plot(spans[0.5], range(len(spans)), "o", color=PALETTE[0], markersize=4)
        tidy(axes).set(xscale="symlog", xlim=(0, None))
        axes.set_title("Connectivity within\n(median, 5th–95th centile)", fontsize=9)
    figure.colorbar(image, ax=[heat, *others], label=Z_LABEL, shrink=0.6, aspect=30)
    return figure


def housekeeping_figure(findings: Findings) -> Figure:
    genes = findings.tables["all_genes"].set_index("gene")
    figure = new_figure(7, 4.8)
    axes = tidy(figure.subplots())
    for steady, name, colour in ((False, "Other genes", MUTED), (True, "Housekeeping", PALETTE[0])):
        rows = genes[genes["housekeeping"] == steady]
        axes.scatter(
            rows["mean"], rows["sd"], 4, colour, alpha=0.5, lw=0, rasterized=True, label=f"{name} ({len(rows):,})"
        )
    backing = {"facecolor": "white", "alpha": 0.8, "lw": 0, "pad": 0.5}
    for gene, row in genes[genes.index.str.upper().isin(FAMILIAR)].iterrows():
        axes.plot(row["mean"], row["sd"], "o", color=PALETTE[5], markersize=4)
        axes.annotate(
            gene, (row["mean"], row["sd"]), (3, 3), textcoords="offset points", fontsize=8, color=INK, bbox=backing
        )
    axes.set(xlabel="Mean of log₂(TPM_TMM + 1)", ylabel="Standard deviation across samples", ylim=(0, None))
    axes.legend(frameon=False, markerscale=4)
    return figure


def composition_figure(findings: Findings) -> Figure:
    table, curves = findings.table.sort_values("genes"), findings.tables["curves"]
    palette, share = colours(findings.table["cell_type"]), table["share"].iloc[0]
    figure = new_figure(10.5, max(3.8, 1 + 0.24 * len(table)))
    lines, bars = map(tidy, figure.subplots(1, 2))
    for name, curve in curves.groupby("cell_type"):
        lines.plot(curve["genes"], curve["share"], color=palette[name], lw=1.2)
    lines.axhline(share, color=INK, ls="--", lw=0.8)
    lines.set(xscale="log", xlabel="Genes, most expressed first", ylabel="Share of mRNA", ylim=(0, 1.02))
    drawn = bars.barh(table["cell_type"].map(plain), table["genes"], color=table["cell_type"].map(palette))
    bars.bar_label(drawn, fmt="{:,.0f}", fontsize=8, padding=2)
    bars.set(xlabel=f"Genes that make {share:.0%} of mRNA", xmargin=0.12, ylim=(len(table) - 0.4, -0.6))
    return figure


def map_figure(findings: Findings) -> Figure:
    samples, shares = findings.table, findings.tables["components"]["variance_share"]
    # Read backwards, the names of relatives sort together.
    palette = colours(sorted(samples["cell_type"].unique(), key=lambda name: name.split()[::-1]))
    shapes = {name: SHAPES[place // len(PALETTE) % len(SHAPES)] for place, name in enumerate(palette)}
    figure = new_figure(11.5, max(7.2, 0.22 * len(palette)))
    panels = figure.subplot_mosaic("pt;dd", height_ratios=[3, 1.7])
    tree = dendrogram(findings.tables["merges"].to_numpy(float), no_plot=True)
    panels["d"].plot((np.array(tree["icoord"]).T + 5) / 10, np.array(tree["dcoord"]).T, color=MUTED, lw=0.7)
    drop = -0.04 * findings.tables["merges"]["height"].max()
    for name, rows in samples.groupby("cell_type"):
        look: dict[str, Any] = {
            "color": palette[name],
            "marker": shapes[name],
            "ls": "",
            "ms": 5,
            "mec": "white",
            "mew": 0.3,
        }
        panels["p"].plot(rows["pc1"], rows["pc2"], **look)
        panels["t"].plot(rows["tsne1"], rows["tsne2"], **look)
        panels["d"].plot(rows["dendrogram_order"], np.full(len(rows), drop), **look)
    tidy(panels["p"]).set(title="PCA", xlabel=f"PC1 ({shares[0]:.0%})", ylabel=f"PC2 ({shares[1]:.0%})")
    tidy(panels["t"]).set(title="t-SNE", xticks=[], yticks=[])
    tidy(panels["d"]).set(title="Complete linkage", xticks=[], ylabel="Euclidean distance", xlim=(0, len(samples) + 1))
    keys = [Line2D([], [], color=palette[name], marker=shapes[name], ls="", label=plain(name)) for name in palette]
    figure.legend(handles=keys, loc="outside right center", frameon=False, fontsize=9)
    return figure


def tree_figure(findings: Findings) -> Figure:
    branches = findings.table.set_index("node")
    leaves = branches.dropna(subset="cell_type")
    x, y = {0: 0.0}, {node: float(place) for place, node in enumerate(leaves.index)}
    for node, branch in branches.iterrows():
        x[node] = x[branch["parent"]] + branch["length"]
    figure = new_figure(8, 1.2 + 0.3 * len(leaves))
    axes = tidy(figure.subplots())
    for parent, children in reversed(list(branches.groupby("parent"))):
        heights = [y[child] for child in children.index]
        y[parent] = (min(heights) + max(heights)) / 2
        axes.vlines(x[parent], min(heights), max(heights), color=INK, lw=1)
        axes.hlines(heights, x[parent], [x[child] for child in children.index], color=INK, lw=1)
    for node, name in leaves["cell_type"].items():
        axes.annotate(plain(name), (x[node], y[node]), (4, 0), textcoords="offset points", va="center", fontsize=9)
    for node, support in branches["support"].dropna().items():
        place: dict[str, Any] = {"xytext": (-2, 2), "textcoords": "offset points", "ha": "right"}
        axes.annotate(f"{100 * support:.0f}", (x[node], y[node]), fontsize=7, color=PALETTE[0], **place)
    axes.spines["left"].set_visible(False)
    axes.set(yticks=[], ylim=(len(leaves) - 0.4, -0.6), xlabel="1 − Spearman's ρ; numbers are bootstrap support (%)")
    return figure


def compare_figure(findings: Findings) -> Figure:
    table = findings.table
    rows, columns = table["cell_type"].unique(), table["other_cell_type"].unique()
    shown = [(table, "spearman", "Spearman's ρ")]
    if "marker_overlap" in findings.tables:
        shown.append((findings.tables["marker_overlap"], "jaccard", "Shared markers (Jaccard index)"))
    figure = new_figure(2.4 + len(shown) * (1.9 + 0.36 * len(columns)), 2.8 + 0.3 * len(rows))
    panels = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    for axes, (found, measure, title) in zip(panels, shown, strict=True):
        grid = found.pivot(index="cell_type", columns="other_cell_type", values=measure).loc[rows, columns]
        figure.colorbar(_heatmap(axes, grid, cmap=SEQUENTIAL), shrink=0.8)
        matched = grid[grid.max(axis=1) > 0]
        axes.plot(
            matched.to_numpy().argmax(axis=1), grid.index.get_indexer(matched.index), "o", color="white", mec=INK, ms=5
        )
        axes.set_xticks(range(len(columns)), map(plain, columns), rotation=45, ha="right", rotation_mode="anchor")
        axes.set_title(f"{title}\nA dot is the row's best match", fontsize=9)
        axes.set_xlabel(plain(table["other_dataset"].iloc[0]))
    panels[0].set_yticks(range(len(rows)), map(plain, rows))
    panels[0].set_ylabel(plain(table["dataset"].iloc[0]))
    return figure


def enrichment_figure(findings: Findings) -> Figure:
    table = findings.table
    if table.empty:
        return _message("Nothing is enriched.")
    top = table.groupby("list", sort=False).head(min(max(MOST_SETS // table["list"].nunique(), 1), 10)).head(MOST_SETS)
    figure = new_figure(11.5, 1.1 + 0.23 * len(top))
    axes = tidy(figure.subplots())
    strength = -np.log10(top["q"].clip(lower=1e-300))
    drawn = axes.barh(range(len(top)), strength, color=top["list"].map(colours(top["list"].unique())))
    axes.bar_label(drawn, [f"{row.overlap} of {row.set_genes}" for row in top.itertuples()], fontsize=7, padding=2)
    axes.set_yticks(range(len(top)), _short(top["set"], 70), fontsize=8)
    firsts = np.flatnonzero(~top["list"].duplicated())
    side = axes.secondary_yaxis("right")
    side.set_yticks(firsts, _short(top["list"].iloc[firsts], 50), fontsize=8)
    side.spines["right"].set_visible(False)
    side.tick_params(length=0)
    for first in firsts[1:]:
        axes.axhline(first - 0.5, color=MUTED, lw=0.4)
    axes.set(xlabel="−log₁₀ q; labels count the set's genes in the list", ylim=(len(top) - 0.4, -0.6), xmargin=0.15)
    return figure


def _heatmap(axes: Axes, values: pd.DataFrame, **look: Any) -> AxesImage:
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelsize=9)
    return axes.imshow(values.to_numpy(float), aspect="auto", interpolation="nearest", **look)


def _short(names: Sequence[str], width: int) -> list[str]:
    return [plain(name if len(name) <= width else name[: width - 1] + "…") for name in names]


def _message(text: str) -> Figure:
    figure = new_figure(5, 0.8)
    figure.text(0.5, 0.5, text, ha="center", va="center", color=INK)
    return figure


def _only(name: str, draw: Callable[[Findings], Figure]) -> Callable[[Findings], dict[str, Figure]]:
    return lambda findings: {name: draw(findings)} if findings.tables else {}


FIGURES: dict[str, Callable[[Findings], dict[str, Figure]]] = {
    f"atlas-{name}": _only(name, draw)
    for name, draw in {
        "markers": markers_figure,
        "modules": modules_figure,
        "coexpression": modules_figure,
        "housekeeping": housekeeping_figure,
        "composition": composition_figure,
        "map": map_figure,
        "tree": tree_figure,
        "compare": compare_figure,
        "enrich": enrichment_figure,
    }.items()
}
