"""Write what real tables are like, by which a table's scale and unit are told: the files in ingest/reading/data.

python scripts/make_scale_reference.py ../shared/data
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cellbasis.core.biology import HUMAN
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.evidence import BY_LENGTH, DEGREES_OF_FREEDOM, SAMPLES_EXAMINED, SHAPE, SIZE, Evidence
from cellbasis.ingest.reading.expression import read_expression

TARGET = Path(__file__).resolve().parent.parent / "ingest/reading/data"
STUDIES = {
    "array": """cohorts/blood_gse13015 cohorts/blood_gse28623:2 cohorts/blood_gse30550:2 cohorts/newman_gse65133
        cohorts/newman_gse65135_lymphoma cohorts/pbmc_gse59635:2 cohorts/pbmc_gse59654:2 cohorts/sdy420:2
        cohorts/tissue_gastric_gse62254:10 cohorts/tissue_skin_diseases sorted/abbas_gse11103_cell_lines
        sorted/allantaz_gse28490_subset:2 sorted/gse4588_b_sle sorted/hyrcza_gse6740_cd8 sorted/means_dmap_gse24759:2
        sorted/means_hpca sorted/means_iris_gse22886:2 sorted/means_jeffrey_gse3982:2 sorted/vallat_gse39411_b""",
    "divided": """cohorts/finotello_gse107572 cohorts/hoek_gse64655 cohorts/monaco_s13_rnaseq cohorts/newman_gse127813
        cohorts/racle_melanoma cohorts/tissue_hpa more/cohorts/cmipb_2021 more/cohorts/cmipb_2023_filtered
        subsets/cmipb_2023 sorted/dice_subset:2 sorted/means_blueprint sorted/means_monaco_hpa
        more/sorted/means_immucellai2""",
    "reads": """cohorts/tissue_tcga_stad sorted/corces_gse74246 sorted/dillmcfarland_eosinophils:2
        sorted/dillmcfarland_pdc_asthma sorted/haemopedia_gse115736 sorted/hoek_gse64655 sorted/linsley_gse60424
        sorted/linsley_gse60424_recount sorted/ranzani_emtab2319 tumours/bal_asthma tumours/ovary_hippen
        tumours/ovary_lee tumours/tcga_coadread""",
    "tags": """sorted/fantom5_cage sorted/kang_gse96583_single_cell sorted/zheng_10x_sorted_single_cell
        tumours/colon_lee_by_type tumours/ovary_hippen_summed more/sorted/means_sc_colon_stroma
        more/sorted/means_sc_hca_marrow more/sorted/means_sc_liver more/sorted/means_sc_skin""",
    # Their sources do not say whether they grow with length, so nothing is fitted to them.
    "unknown": """cohorts/linsley_gse60424 sorted/torang_myeloid_misc sorted/torang_t_helper more/sorted/means_bluecode
        more/sorted/means_safetme more/sorted/means_sc_covid_pbmc_wilk more/sorted/means_sc_lung_adams
        more/sorted/means_hpa_blood""",
}
"""By kind of values, each with the base of its logarithms."""
KINDS = {study.partition(":")[0]: kind for kind, studies in STUDIES.items() for study in studies.split()}
LOGS = dict(study.split(":") for studies in STUDIES.values() for study in studies.split() if ":" in study)
TYPICAL = [
    "sorted/haemopedia_gse115736",
    "sorted/linsley_gse60424_recount",
    "sorted/means_blueprint",
    "cohorts/tissue_tcga_stad",
]
LEVELS_TPM = 7, 250
"""Lower genes are lost to filters and background, and higher ones are mostly ribosomal and vary with the protocol."""
GENES = 3000
KIND_PRIORS = {"array": 0.3, "divided": 0.3, "reads": 0.3, "tags": 0.1}
LEAST_SD = 0.05
"""Added to every feature, since a few dozen studies understate how tables vary."""


def read_study(data: Path, folder: str) -> pd.DataFrame:
    """Linear values of all its samples."""
    has_probes = "probe" in json.loads((data / folder / "about.json").read_text()).get("feature_id", "")
    annotation = data / "annotation/GPL570_probe_to_gene.tsv.gz" if has_probes else None
    options = ReadOptions(log=LOGS.get(folder, "none"), annotation=annotation)
    values = read_expression(data / folder / "expression.tsv.gz", options).values
    return values if KINDS[folder] == "array" else values.groupby(level=0, sort=False).sum(min_count=1)


def typical_levels(studies: dict[str, pd.DataFrame]) -> pd.Series:
    """The genes that all human cells express alike, and how highly."""
    lengths = HUMAN.genes.lengths
    tables = [table.div(lengths ** (KINDS[name] == "reads"), axis=0).dropna() for name, table in studies.items()]
    genes = lengths.index
    for table in tables:
        genes = genes.intersection(table.index)
    logs = [np.log(table.loc[genes] / table.loc[genes].sum() * 1e6 + 0.1) for table in tables]
    levels = sum(study.median(axis=1) for study in logs) / len(logs)
    levels = levels[np.exp(levels).between(*LEVELS_TPM)]
    departures = [study.loc[levels.index].sub(levels, axis=0) for study in logs]
    variances = sum(((study - study.median()) ** 2).mean(axis=1) for study in departures)
    return np.exp(levels[variances.nsmallest(GENES).index]).round().astype(int).sort_index()


def few_samples(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[:, :: -(-table.shape[1] // SAMPLES_EXAMINED)]


def units(table: pd.DataFrame, kind: str) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """The kind, the size and the values of each unit that a lab might have put this study in. Tags are simulated."""
    if kind == "array":
        yield kind, "as measured", table
        return
    lengths = HUMAN.genes.lengths.reindex(table.index)
    tables = {kind: table}
    if kind == "reads":
        tables["divided"] = table.div(lengths, axis=0).dropna()
    if kind == "divided":
        tables["reads"] = table.mul(lengths, axis=0).dropna()
        tables["tags"] = table.copy()
    generator = np.random.default_rng(len(table))
    for made, values in tables.items():
        shares = values / values.sum()
        if made != kind and made != "divided":
            depth = 10 ** generator.uniform(6.3, 7.7)
            values[:] = generator.poisson(shares.fillna(0) * depth)
            shares = values / values.sum()
        yield made, "per million", shares * 1e6
        yield made, "per ten thousand", shares * 1e4
        if made == "divided":  # FPKM sums to a billion over the mean length of what was read
            yield made, "as measured", shares * 1e9 / shares.mul(lengths.reindex(shares.index), axis=0).sum()
        elif values.sum().median() > 1e5:
            yield made, "as measured", values


def selections(table: pd.DataFrame, markers: pd.Index) -> Iterator[tuple[str, pd.DataFrame]]:
    """The ways in which people choose genes."""
    highest = np.argsort(-table.mean(axis=1).to_numpy())
    yield "all", table
    yield "expressed", table.iloc[np.sort(highest[:12_000])]
    yield "expressed", table.iloc[np.sort(highest[:8500])]
    yield "high", table.iloc[np.sort(highest[:6000])]
    by_variance = np.argsort(-np.log(table + table.mean(axis=None) / 50).var(axis=1).to_numpy())
    for count in (1000, 2000, 5000):
        yield "variable", table.iloc[np.sort(by_variance[:count])]
    yield "shared", table.iloc[np.sort(np.random.default_rng(0).permutation(len(table))[:6000])]
    yield "markers", table[table.index.isin(markers)]


def evidence_of(table: pd.DataFrame, levels: pd.Series) -> Evidence:
    evidence = Evidence.gather(table.to_numpy(), list(table), table.index.tolist(), HUMAN.genes, True)
    return replace(evidence, levels=levels.reindex(table.index).to_numpy(float))


def described(studies: dict[str, pd.DataFrame], levels: pd.Series, markers: pd.Index) -> pd.DataFrame:
    """The features of each study in each unit and selection."""
    rows = [
        (name, kind, size, selection, (evidence := evidence_of(chosen, levels)).extent, *evidence.features)
        for name, table in studies.items()
        if KINDS[name] != "unknown"
        for kind, size, values in units(few_samples(table), KINDS[name])
        for selection, chosen in selections(values, markers)
    ]
    return pd.DataFrame(rows, columns=["study", "kind", "size", "selection", "extent", *SHAPE, *SIZE]).dropna(
        subset="level"
    )


def robustly_weighted(departures: np.ndarray) -> np.ndarray:
    """Weighted so that their covariance is the scale of a fitted t. A few libraries have an odd length bias."""
    weighted = departures
    for _ in range(20):
        scale = weighted.T @ weighted / len(weighted) + LEAST_SD**2 * np.eye(departures.shape[1])
        distances = (departures @ np.linalg.inv(scale) * departures).sum(axis=1, keepdims=True)
        weighted = departures * np.sqrt((DEGREES_OF_FREEDOM + len(scale)) / (DEGREES_OF_FREEDOM + distances))
    return weighted


def classes(tables: pd.DataFrame) -> list[dict]:
    """A mean for each extent, kind, size and selection. Classes of one extent and platform share a covariance."""
    features, found = [*SHAPE, *SIZE], []
    tables = tables[tables.groupby(["extent", "kind", "size", "selection"])["study"].transform("nunique") > 2]
    for (extent, _), alike in tables.groupby(["extent", tables["kind"] == "array"]):
        groups = alike.groupby(["kind", "size", "selection"])[features]
        departures = (alike[features] - groups.transform("mean")).fillna(0)
        departures[list(BY_LENGTH)] = robustly_weighted(departures[list(BY_LENGTH)].to_numpy())
        counts = np.sqrt(alike[features].count().clip(lower=1))
        covariance = departures.T @ departures / np.outer(counts, counts) + LEAST_SD**2 * np.eye(len(features))
        for (kind, size, selection), group in groups:
            mean = group.mean().fillna(tables.loc[tables["kind"] == kind, features].mean())
            weight = KIND_PRIORS[kind] * len(group) / (alike["kind"] == kind).sum()
            about = {"extent": extent, "kind": kind, "size": size, "selection": selection, "weight": round(weight, 4)}
            found.append(
                about | {"mean": mean.round(3).tolist(), "covariance": covariance.round(4).to_numpy().tolist()}
            )
    return found


def marker_genes(data: Path) -> pd.Index:
    names = pd.read_csv(data / "signatures/immunostates.tsv", sep="\t", index_col=0).index
    return pd.Index(HUMAN.genes.resolve(names))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    studies = {name: read_study(data, name) for name in KINDS}
    levels = typical_levels({name: studies[name] for name in TYPICAL})
    levels.to_csv(TARGET / "typical_levels.tsv", sep="\t", header=False)
    fitted = classes(described(studies, levels, marker_genes(data)))
    (TARGET / "table_classes.json").write_text("[\n" + ",\n".join(map(json.dumps, fitted)) + "\n]\n")
