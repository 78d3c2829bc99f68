"""Vallania et al. (2018)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from cellbasis import evaluate
from cellbasis.core.basis import Basis
from cellbasis.core.expression import Cohort
from claims.evidence import ARRAYED, S13, SEQUENCED, Claim, Data, listed

METHODS = ("lm", "pert", "qp", "rlm", "svr")
AS_PUBLISHED = {"methods": METHODS, "protocols": "vallania"}
MEASURED = (S13, *SEQUENCED, *ARRAYED)
UNMEASURED = ("pbmc_gse59635", "pbmc_gse59654", "blood_gse13015", "blood_gse30550")
TUMOURS = ("tissue_gastric_gse62254", "tissue_tcga_stad")

SETTING = """\
The published immunoStates and IRIS matrices, with the paper's five methods under the `vallania` protocol. Accuracy is
over six cohorts with cytometry, at the broad level. Platform bias has little power here: several cohorts are cut
down to a subset of genes, some are whole blood, and some platforms have one cohort or are known only by their maker.
Solid tissue is from the Human Protein Atlas (healthy, lymphoid organs included), skin diseases and stomach cancers;
diseased blood is from one study of sepsis. The fit's p is from 499 permutations, so good fits tie at 0.002."""

UNTESTED = (
    "Anything about LM22, which may not be redistributed, including the 76% of genes that it and IRIS lack.",
    "The choice of immunoStates' 317 genes, and Hedges' g against other rankings: its sorted samples are not here.",
    "That a matrix's genes matter more than its values (Supplementary Figure 4), for both of those reasons.",
    "That Illumina-only matrices do worse on GSE65133 (Supplementary Figure 16): there are no replicated sorted cells "
    "on Illumina arrays here. `evaluate accuracy --by-platform` runs that comparison on a lab's own data.",
    "The paper's exact figures: its 1,071 PBMC arrays, E-MTAB-62 and the Stanford cohort are not here.",
)


def claims(data: Data) -> Iterator[Claim]:
    matrices = {
        "immunoStates": data.matrix("immunostates", "intensity"),
        "IRIS": data.matrix("iris_abbas", "intensity"),
    }
    for test in (platforms, rescaling, disease, matrix_or_method, accuracy):
        yield from test(data, matrices)


def platforms(data: Data, matrices: dict[str, Basis]) -> Iterator[Claim]:
    cohorts = data.cohorts(*MEASURED, *UNMEASURED)
    findings = evaluate.platform_bias(cohorts, matrices, **AS_PUBLISHED)
    data.draw(findings, "platforms", "platforms", "Median goodness of fit by platform")
    mad, between = findings.table.set_index("basis"), findings.tables["matrices"].iloc[0]
    ours = {
        row.Index: f"MAD {row.mad:.2f}, p = {row.p:.2g} "
        f"({row.cohorts} cohorts, {row.platforms} platforms, {row.shuffled} shuffled)"
        for row in mad.itertuples()
    }
    p = mad["p"]
    yield Claim(
        "IRIS's fit depends on the platform", "MAD 0.21, p = 2.7e-8", ours["IRIS"], "p < 0.05", p["IRIS"] < 0.05
    )
    yield Claim(
        "immunoStates' fit does not depend on the platform",
        "MAD 0.07, p = 0.16",
        ours["immunoStates"],
        "p ≥ 0.05",
        p["immunoStates"] >= 0.05,
    )
    yield Claim(
        "immunoStates fits blood better than IRIS does",
        "p < 2.2e-16",
        f"Mean fit: {listed(mad['mean_fit'])}; p = {between['p']:.2g}",
        "Higher, with p < 0.05",
        mad["mean_fit"].idxmax() == "immunoStates" and between["p"] < 0.05,
    )


def rescaling(data: Data, matrices: dict[str, Basis]) -> Iterator[Claim]:
    findings = evaluate.accuracy(
        data.cohorts(*ARRAYED), matrices, methods=("lm", "rlm"), protocols=("vallania", "abis")
    )
    r = findings.tables["protocols"].groupby("basis")["r"].median()
    yield Claim(
        "Rescaling hardly changes the estimates of lm and rlm",
        "Very high correlation",
        f"Median r with and without, on arrays: {listed(r)}",
        "Both above 0.9",
        r.min() > 0.9,
    )


def disease(data: Data, matrices: dict[str, Basis]) -> Iterator[Claim]:
    def described(name: str, tissue: str, diseased: object) -> tuple[str, Cohort]:
        expression = data.cohort(name).expression
        sheet = pd.DataFrame({"tissue": tissue}, expression.samples.index).assign(disease=diseased)
        sheet["disease"] = np.where(sheet["disease"], "disease", "healthy")
        return name, Cohort(replace(expression, samples=sheet))

    sepsis, skin = (data.cohort(name).expression.samples for name in ("blood_gse13015", "tissue_skin_diseases"))
    cohorts = dict(
        [
            *(described(name, "blood", False) for name in (S13, *SEQUENCED, "newman_gse65133")),
            described("blood_gse13015", "blood", sepsis["Group_test"] == "Sepsis"),
            described("tissue_hpa", "solid", False),
            described("tissue_skin_diseases", "solid", skin.index != "NS"),
            *(described(name, "solid", True) for name in TUMOURS),
        ]
    )
    findings = evaluate.disease_bias(cohorts, matrices, permutations=499, **AS_PUBLISHED)
    data.draw(findings, "roc", "disease", "Blood against solid tissue")
    auroc = findings.tables["matrices"].pivot(index="basis", columns="state", values="auroc")
    by_r = findings.tables["matrices"].pivot(index="basis", columns="state", values="auroc_fit_r")
    ours = {state: f"AUROC: {listed(auroc[state])}. By fit r instead of p: {listed(by_r[state])}" for state in auroc}
    yield Claim(
        "In health, either matrix tells blood from solid tissue by the fit's p",
        "AUROC: immunoStates 0.94, IRIS 0.93",
        ours["healthy"],
        "Both above 0.85",
        auroc["healthy"].min() > 0.85,
    )
    yield Claim(
        "In disease, only immunoStates tells blood from solid tissue by the fit's p",
        "AUROC: immunoStates 0.91, IRIS 0.69",
        ours["diseased"],
        "Only immunoStates above 0.85",
        auroc.loc["immunoStates", "diseased"] > 0.85 >= auroc.loc["IRIS", "diseased"],
    )


def matrix_or_method(data: Data, matrices: dict[str, Basis]) -> Iterator[Claim]:
    findings = evaluate.concordance(data.cohorts(*MEASURED), matrices, **AS_PUBLISHED)
    data.draw(findings, "pairs", "concordance", "Agreement between pairs of estimates")
    table = findings.table.set_index("comparison")
    yield Claim(
        "The matrix changes the estimates more than the method does",
        "r: same matrix 0.76, same method 0.45, both differ 0.45",
        f"r: {listed(table['r'])}; p = {table.loc['same method', 'r_p']:.2g}",
        "Same matrix highest, with p < 0.05",
        table["r"].idxmax() == "same matrix" and table["r_p"].max() < 0.05,
    )


def accuracy(data: Data, matrices: dict[str, Basis]) -> Iterator[Claim]:
    pooled = evaluate.accuracy(data.cohorts(*MEASURED), matrices, level="broad", **AS_PUBLISHED).tables["pooled"]
    pooled[["rmse", "baseline_rmse"]] *= 100
    r, rmse = (pooled.pivot_table(measure, "method", "basis") for measure in ("r", "rmse"))
    own_r = pooled.groupby("basis")["mean_r"].mean()
    yield Claim(
        "immunoStates correlates better with measured proportions than IRIS does",
        "r: immunoStates 0.74, IRIS 0.10",
        f"Pooled r: {listed(r.mean())}, no expression {pooled['baseline_r'].mean():.2f}. Within types: {listed(own_r)}",
        "Higher with every method",
        (r["immunoStates"] > r["IRIS"]).all(),
    )
    yield Claim(
        "immunoStates has a lower RMSE than IRIS",
        "immunoStates 12.8, IRIS 28.2",
        f"{listed(rmse.mean(), '.1f')}, no expression {pooled['baseline_rmse'].mean():.1f}",
        "Lower with every method",
        (rmse["immunoStates"] < rmse["IRIS"]).all(),
    )
    p = {
        measure: stats.kruskal(*(values for _, values in pooled.groupby("method")[measure])).pvalue
        for measure in ("r", "rmse")
    }
    yield Claim(
        "No method is consistently the most accurate",
        "p ≥ 0.25 for r, p ≥ 0.40 for RMSE",
        f"RMSE: {listed(rmse.mean(axis=1), '.1f')}. Kruskal–Wallis p = {p['r']:.2f} for r, {p['rmse']:.2f} for RMSE",
        "Both p ≥ 0.05",
        min(p.values()) >= 0.05,
    )
