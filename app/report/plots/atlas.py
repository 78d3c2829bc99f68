"""One figure for each analysis of the atlas."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import dendrogram

from cellbasis.analysis.atlas.modules import z_scores
from cellbasis.core.records import Findings
from cellbasis.report.plots.parts import SLANTED, UPRIGHT, bare, heatmap, label, legend_beside, name_side, new_axes
from cellbasis.report.plots.style import DIVERGING, INK, MUTED, PALETTE, SEQUENTIAL, colours, new_figure, plain, tidy

SHAPES = "os^DvPX"
MOST_SETS = 45
FAMILIAR = ("ACTB", "GAPDH", "B2M", "HPRT1", "PPIA", "RPLP0", "TBP")
"""Genes that labs commonly take for housekeeping."""

Z_SCALE: dict[str, Any] = {"cmap": DIVERGING, "vmin": -3, "vmax": 3}
Z_LABEL = "log₂(TPM + 1), standardised across types"


def atlas_markers_figures(findings: Findings) -> dict[str, Figure]:
    counts, top = findings.tables["cell_types"], findings.tables["top_markers"].set_index("gene")
    if top.empty:
        return {"markers": _message("No marker was found.")}
    figure = new_figure(max(9.0, 5.5 + 0.115 * len(top)), 1.9 + 0.28 * len(counts))
    heat, bars = figure.subplots(1, 2, width_ratios=[max(3.5, 0.115 * len(top)), 2.2], sharey=True)
    places = np.arange(len(counts))
    for shift, column, name, colour in ((-0.2, "markers_tpm", "TPM", 0), (0.2, "markers_tpm_tmm", "TPM_TMM", 1)):
        bars.barh(places + shift, counts[column], 0.4, label=name, color=PALETTE[colour])
    tidy(bars).set_xlabel("Markers")
    bars.legend(frameon=False, fontsize=8, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    image = heatmap(heat, z_scores(top).T, list(map(plain, top.index)), UPRIGHT | {"fontsize": 7}, **Z_SCALE)
    figure.colorbar(image, ax=bars, label="Expression (z-score)", shrink=0.8)
    heat.set_title("The strongest markers of each type", fontsize=10)
    return {"markers": figure}


def atlas_modules_figures(findings: Findings) -> dict[str, Figure]:
    """Genes keep the dendrogram's order within their module."""
    summary, genes, name = findings.tables["modules"], findings.table, findings.kind.removeprefix("atlas-")
    profiles = findings.tables["profiles"].set_index("gene").query("module > 0").sort_values("module", kind="stable")
    if summary.empty:
        return {name: _message("No module was found.")}
    scores, connected = z_scores(profiles.drop(columns="module")), "module_connectivity" in genes
    width = 1.5 + 0.3 * scores.shape[1]
    figure = new_figure(width + 5.5 + 2 * connected, max(5.0, 2.8 + 0.26 * len(summary)))
    heat, *others = figure.subplots(1, 2, sharey=True, width_ratios=[width, 2]) if connected else [figure.subplots()]
    # A band per module, all of one height, so that a small module is as legible as a large one.
    for place, (_, band) in enumerate(scores.groupby(profiles["module"])):
        extent = (-0.5, scores.shape[1] - 0.5, place + 0.45, place - 0.45)
        image = heat.imshow(band, aspect="auto", interpolation="nearest", extent=extent, **Z_SCALE)
    bare(heat).set_ylim(len(summary) - 0.5, -0.5)
    heat.set_xticks(range(scores.shape[1]), map(plain, scores), **SLANTED)
    leaders = summary["top_genes"].str.split(", ").str[:3].str.join(", ")
    names = map("{}  {}  (n = {:,})".format, summary["module"], leaders, summary["genes"])
    heat.set_yticks(range(len(summary)), map(plain, names), fontsize=8)
    heat.set_title("Co-expression modules" if connected else "Modules of marker genes", fontsize=10)
    for axes in others:
        spans = genes[genes["module"] > 0].groupby("module").module_connectivity.quantile([0.05, 0.5, 0.95]).unstack()
        axes.hlines(range(len(spans)), spans[0.05], spans[0.95], color=MUTED)
        axes.plot(spans[0.5], range(len(spans)), "o", color=PALETTE[0], markersize=4)
        tidy(axes).set(xscale="symlog", xlim=(0, None))
        axes.set_title("Connectivity within\n(median, 5th–95th centile)", fontsize=9)
    figure.colorbar(image, ax=[heat, *others], label=Z_LABEL, shrink=0.6, aspect=30)
    return {name: figure}


atlas_coexpression_figures = atlas_modules_figures


def atlas_housekeeping_figures(findings: Findings) -> dict[str, Figure]:
    genes = findings.tables["all_genes"].set_index("gene")
    figure, axes = new_axes(7, 4.8)
    for steady, name, colour in ((False, "Other genes", MUTED), (True, "Housekeeping", PALETTE[0])):
        rows = genes[genes["housekeeping"] == steady]
        counted = f"{name} ({len(rows):,})"
        axes.scatter(rows["mean"], rows["sd"], 4, colour, alpha=0.5, lw=0, rasterized=True, label=counted)
    backing = {"facecolor": "white", "alpha": 0.8, "lw": 0, "pad": 0.5}
    for gene, x, y in genes.loc[genes.index.str.upper().isin(FAMILIAR), ["mean", "sd"]].itertuples():
        axes.plot(x, y, "o", color=PALETTE[5], markersize=4)
        axes.annotate(gene, (x, y), (3, 3), textcoords="offset points", fontsize=8, color=INK, bbox=backing)
    axes.set(xlabel="Mean of log₂(TPM_TMM + 1)", ylabel="Standard deviation across samples", ylim=(0, None))
    axes.legend(frameon=False, markerscale=4)
    return {"housekeeping": figure}


def atlas_composition_figures(findings: Findings) -> dict[str, Figure]:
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
    return {"composition": figure}


def atlas_map_figures(findings: Findings) -> dict[str, Figure]:
    samples, shares = findings.table, findings.tables["components"]["variance_share"]
    # Read backwards, the names of relatives sort together.
    palette = colours(sorted(samples["cell_type"].unique(), key=lambda name: name.split()[::-1]))
    figure = new_figure(11.5, max(7.2, 0.22 * len(palette)))
    panels = figure.subplot_mosaic("pt;dd", height_ratios=[3, 1.7])
    tree = dendrogram(findings.tables["merges"].to_numpy(float), no_plot=True)
    panels["d"].plot((np.array(tree["icoord"]).T + 5) / 10, np.array(tree["dcoord"]).T, color=MUTED, lw=0.7)
    samples = samples.assign(below=-0.04 * findings.tables["merges"]["height"].max())
    keys = {}
    for place, (name, colour) in enumerate(palette.items()):
        rows, shape = samples[samples["cell_type"] == name], SHAPES[place // len(PALETTE) % len(SHAPES)]
        for panel, x, y in (("p", "pc1", "pc2"), ("t", "tsne1", "tsne2"), ("d", "dendrogram_order", "below")):
            [keys[plain(name)]] = panels[panel].plot(rows[x], rows[y], shape, c=colour, ms=5, mec="white", mew=0.3)
    tidy(panels["p"]).set(title="PCA", xlabel=f"PC1 ({shares[0]:.0%})", ylabel=f"PC2 ({shares[1]:.0%})")
    tidy(panels["t"]).set(title="t-SNE", xticks=[], yticks=[])
    tidy(panels["d"]).set(title="Complete linkage", xticks=[], ylabel="Euclidean distance", xlim=(0, len(samples) + 1))
    legend_beside(figure, keys)
    return {"map": figure}


def atlas_tree_figures(findings: Findings) -> dict[str, Figure]:
    branches = findings.table.set_index("node")
    leaves = branches.dropna(subset="cell_type")
    x, y = {0: 0.0}, {node: float(place) for place, node in enumerate(leaves.index)}
    for node, branch in branches.iterrows():
        x[node] = x[branch["parent"]] + branch["length"]
    figure, axes = new_axes(8, 1.2 + 0.3 * len(leaves))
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
    return {"tree": figure}


def atlas_compare_figures(findings: Findings) -> dict[str, Figure]:
    table = findings.table
    rows, columns = table["cell_type"].unique(), table["other_cell_type"].unique()
    shown = [(table, "spearman", "Spearman's ρ")]
    if "marker_overlap" in findings.tables:
        shown.append((findings.tables["marker_overlap"], "jaccard", "Shared markers (Jaccard index)"))
    figure = new_figure(2.4 + len(shown) * (1.9 + 0.36 * len(columns)), 2.8 + 0.3 * len(rows))
    panels = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    for axes, (found, measure, title) in zip(panels, shown, strict=True):
        grid = found.pivot(index="cell_type", columns="other_cell_type", values=measure).loc[rows, columns]
        figure.colorbar(heatmap(axes, grid, list(map(plain, columns)), SLANTED, cmap=SEQUENTIAL), shrink=0.8)
        matched = np.flatnonzero(grid.max(axis=1) > 0)
        axes.plot(grid.to_numpy()[matched].argmax(axis=1), matched, "o", color="white", mec=INK, ms=5)
        axes.set_title(f"{title}\nA dot is the row's best match", fontsize=9)
        axes.set_xlabel(plain(table["other_dataset"].iloc[0]))
    panels[0].set_ylabel(plain(table["dataset"].iloc[0]))
    return {"compare": figure}


def atlas_enrich_figures(findings: Findings) -> dict[str, Figure]:
    table = findings.table
    if table.empty:
        return {"enrich": _message("Nothing is enriched.")}
    top = table.groupby("list", sort=False).head(min(max(MOST_SETS // table["list"].nunique(), 1), 10)).head(MOST_SETS)
    figure, axes = new_axes(11.5, 1.1 + 0.23 * len(top))
    strength = -np.log10(top["q"].clip(lower=1e-300))
    drawn = axes.barh(range(len(top)), strength, color=top["list"].map(colours(top["list"].unique())))
    axes.bar_label(drawn, [f"{row.overlap} of {row.set_genes}" for row in top.itertuples()], fontsize=7, padding=2)
    axes.set_yticks(range(len(top)), [label(name, 70) for name in top["set"]], fontsize=8)
    firsts = np.flatnonzero(~top["list"].duplicated())
    name_side(axes, "right", firsts, [label(name, 50) for name in top["list"].unique()], fontsize=8)
    for first in firsts[1:]:
        axes.axhline(first - 0.5, color=MUTED, lw=0.4)
    axes.set(xlabel="−log₁₀ q; labels count the set's genes in the list", ylim=(len(top) - 0.4, -0.6), xmargin=0.15)
    return {"enrich": figure}


def _message(text: str) -> Figure:
    figure, axes = new_axes(5, 0.8)
    axes.set_axis_off()
    figure.text(0.5, 0.5, text, ha="center", va="center", color=INK)
    return figure
