"""What is not blood gets no numbers under `blood`, and what a matrix lacks is flagged. Mixtures are of real samples."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest

import cellbasis
from cellbasis.api.inputs import as_basis
from cellbasis.ingest.reading.expression import read_expression
from real_tables import shared_table
from support import DATA, needs_shared

pytestmark = needs_shared
BLOOD = as_basis("blood").basis


@cache
def real(folder):
    return read_expression(DATA / folder / "expression.tsv.gz").by_gene().tpm()


def mixed(folder, sample, shares):
    """A healthy donor's PBMC, in which another real sample gives these shares of the RNA."""
    both = pd.concat([real("cohorts/hoek_gse64655").iloc[:, 0], real(folder)[sample]], axis=1).dropna()
    pbmc, other = (1e6 * column / column.sum() for _, column in both.items())
    return pd.DataFrame({f"{share:.0%}": (1 - share) * pbmc + share * other for share in shares})


def with_colon(shares):
    return mixed("cohorts/tissue_hpa", "Colon", shares)


def estimate(table, basis="blood", **options):
    return cellbasis.estimate(table, basis, permutations=0, **options)


def withheld(result):
    return result.proportions.isna().all(axis=1)


@pytest.mark.parametrize("organ", ["Colon", "Kidney", "Placenta", "Prostate"])
def test_numbers_go_once_most_of_a_sample_is_an_organ(organ):
    result = estimate(mixed("cohorts/tissue_hpa", organ, [0, 0.1, 0.9]), unit="tpm", log="none")
    assert withheld(result).tolist() == [False, False, True]
    assert result.fit["fit_flags"].str.contains("not_blood").tolist() == [False, False, True]
    assert result.intervals.query("sample == '90%'")[["low", "high"]].isna().all(axis=None)
    assert result.fit["fit_r"].notna().all()


def test_another_matrix_keeps_its_numbers_and_flags_them():
    table = with_colon([0, 0.9])
    result = estimate(table, BLOOD.values.iloc[::3], method="nnls", unit="tpm", log="none")
    assert not withheld(result).any()
    assert result.fit["fit_flags"].str.contains("not_blood").tolist() == [False, True]


def test_the_command_names_the_cure_first_and_strict_fails(cli, empty_store):
    with_colon([0, 0.9]).to_csv("mixed.tsv", sep="\t")
    with_colon([0]).to_csv("clean.tsv", sep="\t")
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


def test_stem_cells_are_withheld_and_mature_cells_are_not():
    labels = pd.read_csv(DATA / "sorted/corces_gse74246/samples.tsv", sep="\t", index_col=0)["cell_type"]
    is_stem = labels.isin(["HSC", "MPP", "LMPP"])
    chosen = labels.index[is_stem | labels.isin(["Mono", "NKcell", "Bcell", "CD4Tcell", "CD8Tcell"])]
    assert withheld(estimate(shared_table("sorted/corces_gse74246")[chosen])).tolist() == is_stem[chosen].tolist()


def test_tumours_are_withheld_alone_and_mixed_into_blood():
    assert withheld(estimate(shared_table("cohorts/tissue_gastric_gse62254"))).all()
    melanoma, pbmc = shared_table("cohorts/racle_melanoma")["LAU125"], shared_table("cohorts/hoek_gse64655").iloc[:, 0]
    mixed = pd.DataFrame({str(share): share * melanoma + (1 - share) * pbmc for share in (0.05, 0.6, 1)}).dropna()
    assert withheld(estimate(mixed)).tolist() == [False, True, True]


def test_dissociated_lymph_nodes_do_not_pass_for_blood():
    assert estimate(shared_table("cohorts/racle_melanoma")).fit["fit_flags"].str.contains("solid_tissue").all()


@pytest.mark.parametrize(
    "cohort", ["cohorts/blood_gse13015", "cohorts/blood_gse28623", "more/cohorts/cmipb_2023_filtered"]
)
def test_sepsis_tuberculosis_and_filtered_blood_keep_their_numbers(cohort):
    result = estimate(shared_table(cohort).iloc[:, :67])
    assert np.allclose(result.proportions.sum(axis=1), 1)
    assert not result.fit["fit_flags"].str.contains("not_blood|solid_tissue").any()


@pytest.mark.parametrize(
    ("sort", "lacked"),
    [("naive B-cell", "B cell"), ("NK-cell", "NK cell"), ("basophil", "basophil"), ("neutrophil", "neutrophil")],
)
def test_much_of_a_type_with_no_column_is_flagged_by_name(sort, lacked):
    table = mixed("sorted/means_monaco_hpa", sort, [0.4])
    kept = [name for name in BLOOD.values if not name.endswith(lacked) and (name, lacked) != ("plasmablast", "B cell")]
    lacking, whole = (estimate(table, basis, unit="tpm", log="none") for basis in (BLOOD.values[kept], "blood"))
    assert f"missing_type:{lacked}" in lacking.fit["fit_flags"].iloc[0].split(";")
    assert lacked in lacking.warnings[-1].fields["types"]
    assert not whole.warnings


def test_a_matrix_of_pbmc_from_single_cells_flags_whole_blood(empty_store):
    kang = DATA / "sorted/kang_gse96583_single_cell"
    empty_store.dataset.add(kang / "expression.tsv.gz", "kang", samples=kang / "samples.tsv", unit="umi")
    empty_store.basis.build("kang")
    blood, pbmc = (
        empty_store.deconvolve(shared_table(f"cohorts/{name}"), "kang", permutations=0)["fit_flags"].str.split(";")
        for name in ("newman_gse127813", "finotello_gse107572")
    )
    assert all({"whole_blood", "missing_type:neutrophil"} <= set(flags) for flags in blood)
    assert all("missing_type:CD8 T cell" in flags and "whole_blood" not in flags for flags in pbmc)
