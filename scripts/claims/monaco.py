"""Monaco et al. (2019)."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cellbasis import evaluate
from cellbasis.analysis.evaluation.accuracy import trimmed
from cellbasis.api.versions import candidates
from cellbasis.api.versions.calibrate import calibrate, merges
from cellbasis.core.basis import Basis
from claims.evidence import ARRAYED, S13, SEQUENCED, TREE, Claim, Data, listed

METHODS = ("lm", "nnls", "qp", "rlm", "svr")
SIZES = (10, 20, 50, 100, 200)
RARE = ["plasmacytoid dendritic cell", "myeloid dendritic cell", "neutrophil", "basophil"]

SETTING = """\
S13 is the paper's own RNA-seq cohort of 12 donors, on which ABIS-seq was fitted. The sorted cells are the Human Protein
Atlas's copy of the paper's, which has one mean per type and only protein-coding genes. "Our matrix" is made from those
means for ABIS-seq's 17 types and genes, and is no rebuild of it. Where its size varies, markers are ranked by their
ratio to the next type instead. The merge search adds ten such markers for each of the 29 sorted types."""

UNTESTED = (
    "ABIS-Microarray's accuracy on S13, and the 755 genes behind its scaling: the S13 arrays are not here.",
    "Factors from RNA yield per cell, and their likeness to the fitted ones: the yields are not here.",
    "The genes and values of the ABIS matrices, the modules of Figures 3 and S4, and the housekeeping thresholds: they "
    "need the 114 sorted samples.",
    "The vaccine cohort, the external cohort SDY67, the cytometry of SDY404, and any comparison with LM22.",
)


def claims(data: Data) -> Iterator[Claim]:
    home = data.folder / "sorted/means_monaco_hpa"
    files = {"datasets": home / "expression.tsv.gz", "dataset_samples": home / "samples.tsv"}
    reference = candidates.load_reference(None, files, {"unit": "tpm", "log": "none"})
    abis = data.matrix("abis_seq", "tpm", "abis")
    yield from on_s13(data, abis)
    yield from elsewhere(data, abis)
    [means] = reference.datasets.values()
    tpm = means.values.set_axis(means.samples["cell_type"], axis=1).drop(columns="PBMC")
    measured = data.cohort(S13).measured
    weights = measured.values.mean().rename(measured.cell_types)
    members = {name: [subset for subset in tpm if TREE.covers(name, subset)] for name in abis.cell_types.values()}
    merged = pd.DataFrame({name: tpm[parts] @ weights[parts] / weights[parts].sum() for name, parts in members.items()})
    genes = abis.renamed(candidates.gene_names(abis, [], {})).values.index.intersection(tpm.index)
    yield from normalisation(data, merged, genes, home)
    finest = trimmed(from_means(tpm), 10, None)
    yield from merging(data, replace(finest, values=tpm.loc[genes.union(finest.values.index)], markers=None))
    yield from sorted_cells(tpm)


def from_means(tpm: pd.DataFrame) -> Basis:
    """Every gene with a log2 fold change above 2 in some type against the others. Means allow no voom."""
    logs = np.log2(tpm + 1)
    raised = logs.max(axis=1) - (logs.sum(axis=1) - logs.max(axis=1)) / (logs.shape[1] - 1) > 2
    return Basis(tpm[raised], "tpm", {name: name for name in tpm}, protocol="abis")


def on_s13(data: Data, abis: Basis) -> Iterator[Claim]:
    findings = evaluate.accuracy(data.cohorts(S13), {"ABIS-seq": abis})
    data.draw(findings, "types", "abis-seq", "ABIS-seq on S13")
    types, pooled = findings.table.query("main").set_index("cell_type"), findings.tables["pooled"].iloc[0]
    gaps = types["r"] - types["concordance"]
    yield Claim(
        "ABIS-seq's concordance is within 0.1 of its r for all 17 types on S13",
        "Every gap below 0.1",
        f"Widest gaps: {listed(gaps.nlargest(2), '.3f')}. Mean r {pooled['mean_r']:.2f}; pooled r {pooled['r']:.2f}, "
        f"against {pooled['baseline_r']:.2f} with no expression",
        "Every gap below 0.1",
        len(gaps) == 17 and gaps.max() < 0.1,
    )
    yield Claim(
        "Even rare types are estimated robustly",
        "pDCs, mDCs, neutrophils and basophils",
        f"r: {listed(types.loc[RARE, 'r'])}",
        "Each above 0.5",
        types.loc[RARE, "r"].min() > 0.5,
    )


def elsewhere(data: Data, abis: Basis) -> Iterator[Claim]:
    rivals = {"immunoStates": data.matrix("immunostates", "intensity"), "IRIS": data.matrix("iris_abbas", "intensity")}
    on_arrays = data.matrix("abis_microarray", "intensity", "abis", "abis_microarray_target.tsv")
    for name, basis, cohorts in (("ABIS-seq", abis, SEQUENCED), ("ABIS-Microarray", on_arrays, ARRAYED)):
        findings = evaluate.accuracy(data.cohorts(*cohorts), {name: basis} | rivals, methods="rlm", level="broad")
        table = findings.tables["pooled"].pivot(index="cohort", columns="basis", values="concordance")
        yield Claim(
            f"{name} beats immunoStates and IRIS on every external cohort",
            "Better in all cases (Figure S9)",
            "Pooled concordance with rlm. "
            + "; ".join(f"`{cohort}`: {listed(row)}" for cohort, row in table.iterrows()),
            "Highest in each",
            (table.idxmax(axis=1) == name).all(),
        )


def normalisation(data: Data, tpm: pd.DataFrame, genes: pd.Index, home: Path) -> Iterator[Claim]:
    s13, largest = data.cohorts(S13), from_means(tpm)
    unscaled = replace(largest, values=tpm.loc[genes])
    sorted_files = {"datasets": home / "expression.tsv.gz", "dataset_samples": home / "samples.tsv"}
    made = {"fitted": calibrate(unscaled, s13[S13])}
    made |= {factor: calibrate(unscaled, factor=factor, **sorted_files) for factor in ("tmm", "housekeeping")}
    matrices = {"none": unscaled} | {factor: record["basis"] for factor, record in made.items()}
    pooled = evaluate.accuracy(s13, matrices, methods=METHODS).tables["pooled"]
    concordance = pooled.pivot(index="method", columns="basis", values="mean_concordance")
    yield Claim(
        "Constraints do not make up for a matrix that is not scaled for mRNA",
        "Concordance lower with every method (Figure 7B)",
        "Our matrix's mean concordance, unscaled → fitted: "
        + ", ".join(f"{method} {row['none']:.2f} → {row['fitted']:.2f}" for method, row in concordance.iterrows()),
        "Lower unscaled with every method",
        (concordance["none"] < concordance["fitted"]).all(),
    )
    left_out = made["fitted"]["findings"].tables["accuracy"].set_index("stage").loc["leave-one-out", "mean_concordance"]
    others = concordance.loc["rlm"].drop("fitted")
    yield Claim(
        "Only fitted factors give a high concordance",
        "It drops with every other factor (Figure 7C)",
        f"Fitted {concordance.loc['rlm', 'fitted']:.2f} ({left_out:.2f} on left-out donors), {listed(others)}",
        "Highest even on left-out donors",
        left_out > others.max(),
    )
    neutrophil = pd.Series({factor: record["basis"].mrna_factors["neutrophil"] for factor, record in made.items()})
    yield Claim(
        "TMM and housekeeping genes overstate the mRNA in a neutrophil",
        "Figure 5C",
        f"Relative to PBMC: {listed(neutrophil)}",
        "The fitted factor is the lowest",
        neutrophil.idxmin() == "fitted",
    )

    scaled = replace(largest, values=largest.values * pd.Series(made["fitted"]["basis"].mrna_factors))
    findings = evaluate.accuracy(s13, {"our matrix": scaled}, methods=METHODS, sizes=SIZES, noise_filter=True)
    data.draw(findings, "sizes", "sizes", "RMSE by matrix size and noise filtering")
    sizes = findings.table.assign(rmse=100 * findings.table["rmse"])
    worst = sizes.groupby("method")["rmse"].max().sort_values()
    yield Claim(
        "rlm and svr suffer least from noisy genes and large matrices",
        "Figure 7A",
        f"Worst RMSE from {SIZES[0]} to {SIZES[-1]} markers a type, filtered or not: {listed(worst, '.1f')}. "
        f"Median: {listed(sizes.groupby('method')['rmse'].median().sort_values(), '.1f')}",
        "Their worst are the lowest two",
        set(worst.index[:2]) == {"rlm", "svr"},
    )
    filtered = sizes.query("noise_filter")
    best = filtered[filtered["condition_number"] == filtered["condition_number"].min()].set_index("method")["rmse"]
    yield Claim(
        "The methods differ little with a filtered, well-conditioned matrix",
        "Figure 7A",
        f"RMSE: {listed(best, '.1f')}; no expression {100 * sizes['baseline_rmse'].mean():.1f}",
        "Within 1.5 times the best",
        best.max() < 1.5 * best.min(),
    )


def merging(data: Data, basis: Basis) -> Iterator[Claim]:
    chosen = merges(data.cohort(S13), basis).table.set_index("cell_type")
    apart = evaluate.accuracy(data.cohorts(S13), basis).table.query("main").set_index("cell_type")["r"]
    subsets = [name for name in apart.index if any(step.startswith("memory") for step in TREE.path(name))]
    alone = [name for name in subsets if name in chosen.index]
    yield Claim(
        "Most memory subsets of T and B cells must be merged to be estimated",
        "29 sorted types become 17",
        f"{len(apart)} become {len(chosen)}, and {len(alone)} of {len(subsets)} memory subsets stay alone. "
        f"Mean r unmerged: memory subsets {apart[subsets].mean():.2f}, other types {apart.drop(subsets).mean():.2f}",
        "Fewer than half stay alone",
        2 * len(alone) < len(subsets),
    )
    r = apart["hematopoietic progenitor"]
    yield Claim("Progenitors cannot be estimated", "Left out of ABIS", f"r {r:.2f}", "r below 0.5", r < 0.5)


def sorted_cells(tpm: pd.DataFrame) -> Iterator[Claim]:
    ranked = -np.sort(-tpm.to_numpy(), axis=0)
    needed = pd.Series((ranked.cumsum(axis=0) < 0.8 * ranked.sum(axis=0)).sum(axis=0) + 1, tpm.columns).sort_values()
    yield Claim(
        "A few genes make most of the mRNA in plasmablasts and neutrophils, and the most are needed in progenitors",
        "Figure 5B",
        f"Genes for 80%. Fewest: {listed(needed.head(2), ',')}. Most: {listed(needed.tail(1), ',')}",
        "The same three types",
        set(needed.index[:2]) == {"plasmablast", "neutrophil"} and needed.index[-1] == "hematopoietic progenitor",
    )
    likeness = np.log2(tpm + 1).corr()
    naive = ["naive CD4 T cell", "naive CD8 T cell"]
    memory = [name for name in tpm if TREE.covers("memory T cell", name)]
    together, nearest = likeness.loc[*naive], likeness.loc[naive, memory].max(axis=None)
    yield Claim(
        "Naive CD4 and CD8 T cells are more like each other than like memory T cells",
        "Figure 2",
        f"r of log2 TPM: {together:.3f} between them, at most {nearest:.3f} with a memory subset",
        "Higher between them",
        together > nearest,
    )
    highest = tpm.loc[["GZMB", "PRF1"], [name for name in memory if TREE.covers("CD4 T cell", name)]].idxmax(axis=1)
    yield Claim(
        "Among memory CD4 T cells, terminal effectors have the most GZMB and PRF1",
        "In the text",
        f"Highest: {listed(highest, 's')}",
        "Both genes",
        (highest == "terminal effector CD4 T cell").all(),
    )
    myeloid, lymphoid = (
        tpm.loc[["GAPDH", "ACTB"], [name for name in tpm if TREE.covers(branch, name)]].median(axis=1)
        for branch in ("myeloid cell", "lymphocyte")
    )
    yield Claim(
        "GAPDH and ACTB are higher in myeloid than in lymphoid cells",
        "Table S3",
        f"Ratio of median TPM: {listed(myeloid / lymphoid, '.1f')}",
        "Both above 1",
        (myeloid > lymphoid).all(),
    )
