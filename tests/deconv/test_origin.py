"""What is not blood gets no numbers under `blood`, and blood keeps them."""

import json

import numpy as np
import pandas as pd
import pytest

import cellbasis
from cellbasis.api.inputs import as_basis
from cellbasis.deconv.diagnostics import origin
from real_tables import shared_table
from support import DATA, needs_shared

BLOOD = as_basis("blood").basis


def simulated(panel, shares):
    """Mixtures of the matrix's own cells with simulated cells that express only this panel."""
    blood = BLOOD.values.mean(axis=1).reindex(BLOOD.values.index.union(origin.GENES), fill_value=0.0)
    foreign = 0 * blood
    blood[origin.LEUKOCYTE.genes.split()] = origin.LEUKOCYTE.tpm
    foreign[panel.genes.split()] = panel.tpm
    return pd.DataFrame({f"{share:.0%}": (1 - share) * blood + share * foreign for share in shares})


def estimate(table, basis="blood", **options):
    return cellbasis.estimate(table, basis, permutations=0, **options)


def withheld(result):
    return result.proportions.isna().all(axis=1)


@pytest.mark.parametrize("panel", ["STROMA", "EPITHELIUM", "ADHERENT", "PROGENITOR"])
def test_numbers_go_once_most_of_a_simulated_sample_is_foreign(panel):
    result = estimate(simulated(getattr(origin, panel), [0, 0.3, 0.7]), unit="tpm", log="none")
    assert withheld(result).tolist() == [False, False, True]
    assert result.fit["fit_flags"].str.contains("not_blood").tolist() == [False, False, True]
    assert result.intervals.query("sample == '70%'")[["low", "high"]].isna().all(axis=None)
    assert result.fit["fit_r"].notna().all()


def test_another_matrix_keeps_its_numbers_and_flags_them():
    table = simulated(origin.STROMA, [0, 0.7])
    result = estimate(table, BLOOD.values.iloc[::3], method="nnls", unit="tpm", log="none")
    assert not withheld(result).any()
    assert result.fit["fit_flags"].str.contains("not_blood").tolist() == [False, True]


def test_the_command_names_the_cure_first_and_strict_fails(cli, empty_store):
    simulated(origin.STROMA, [0, 0.7]).to_csv("mixed.tsv", sep="\t")
    simulated(origin.STROMA, [0]).to_csv("clean.tsv", sep="\t")
    read = ["--unit", "tpm", "--log", "none", "--strict"]
    printed = cli("deconvolve", "mixed.tsv", *read, "--json", "--name", "biopsies", code=1)
    first_line = printed.err.splitlines()[0]
    assert first_line.startswith("1 of 2 samples is mostly not blood")
    assert "--basis tissue" in first_line
    clean, foreign = json.loads(printed.out)
    assert (clean["run_id"], clean["basis"], clean["version"]) == (1, "blood", 1)
    assert clean["NK cell"] > 0
    assert foreign["NK cell"] is None
    stored = empty_store.runs.result(1)
    assert stored.provenance["cohort"] == "biopsies"
    assert stored.warnings == cellbasis.inspect("mixed.tsv", unit="tpm", log="none").warnings
    cli("deconvolve", "clean.tsv", *read)


@needs_shared
def test_stem_cells_are_withheld_and_mature_cells_are_not():
    labels = pd.read_csv(DATA / "sorted/corces_gse74246/samples.tsv", sep="\t", index_col=0)["cell_type"]
    is_stem = labels.isin(["HSC", "MPP", "LMPP"])
    chosen = labels.index[is_stem | labels.isin(["Mono", "NKcell", "Bcell", "CD4Tcell", "CD8Tcell"])]
    assert withheld(estimate(shared_table("sorted/corces_gse74246")[chosen])).tolist() == is_stem[chosen].tolist()


@needs_shared
def test_tumours_are_withheld_alone_and_mixed_into_blood():
    assert withheld(estimate(shared_table("cohorts/tissue_gastric_gse62254"))).all()
    melanoma, pbmc = shared_table("cohorts/racle_melanoma")["LAU125"], shared_table("cohorts/hoek_gse64655").iloc[:, 0]
    mixed = pd.DataFrame({str(share): share * melanoma + (1 - share) * pbmc for share in (0.05, 0.6, 1)}).dropna()
    assert withheld(estimate(mixed)).tolist() == [False, True, True]


@needs_shared
@pytest.mark.parametrize(
    "cohort", ["cohorts/blood_gse13015", "cohorts/blood_gse28623", "more/cohorts/cmipb_2023_filtered"]
)
def test_sepsis_tuberculosis_and_filtered_blood_keep_their_numbers(cohort):
    result = estimate(shared_table(cohort).iloc[:, :67])
    assert np.allclose(result.proportions.sum(axis=1), 1)
    assert not result.fit["fit_flags"].str.contains("not_blood|solid_tissue").any()
