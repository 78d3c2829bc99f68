import json
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cellbasis
import simulated
from cellbasis.api.inputs import as_basis
from cellbasis.core.basis import NamedBasis
from cellbasis.core.messages import InputError
from cellbasis.registry.versions import matrix_file
from simulated_cohorts import simulated_basis
from support import DATA, needs_shared


def test_a_zip_file_is_the_whole_matrix_with_its_lineage(lab, cli):
    original = lab.basis.load("lab").basis
    assert cli("basis", "export", "lab", "-o", "lab.zip").err == ""
    assert lab.basis.import_("lab.zip", "shared").content_hash == original.content_hash
    shown = lab.basis.show("shared")
    assert shown.lineage[["version", "made_by", "datasets"]].to_numpy().tolist() == [["lab@1", "weighted", "first"]]
    pd.testing.assert_frame_equal(shown.markers, original.markers)
    estimates = cellbasis.deconvolve(simulated.mixtures(50)[0], "lab.zip", unit="tpm", log="none", permutations=0)
    pd.testing.assert_frame_equal(estimates, lab.deconvolve("bulk", "lab", permutations=0), atol=1e-6)
    assert "states its own" in cli("basis", "import", "lab.zip", "--name", "x", "--protocol", "abis", code=2).err


def test_a_plain_table_says_what_it_lacks_and_gets_it_back_where_the_matrix_is_known(lab, cli):
    assert "lacks the weights" in cli("basis", "export", "lab", "--all-genes", "-o", "lab.csv").err
    again = lab.basis.import_("lab.csv", "again")
    assert again.content_hash == lab.basis.load("lab").basis.content_hash and "values of lab@1" in again.notes[0]
    assert as_basis("lab.csv").basis.method is None


def test_the_built_in_matrix_survives_a_rounded_table_and_a_zip_file(cli):
    blood = as_basis("blood").basis
    assert as_basis(blood.values.round(3).iloc[::-1]).basis.content_hash == blood.content_hash
    assert as_basis(blood.values * np.linspace(1, 2, blood.values.shape[1])).basis.method is None
    cli("basis", "export", "blood", "-o", "blood.zip")
    assert as_basis("blood.zip").basis.citation == blood.citation


def spoil(*path, value):
    def change(document):
        *parents, last = path
        for key in parents:
            document = document[key]
        document[last] = value

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoil("format", value=3), "newer release"),
        (spoil("basis", "values", "data", 0, 0, value=7.0), "do not match their hash"),
        (spoil("basis", "values", "data", 0, 0, value=float("inf")), "finite"),
        (spoil("basis", "protocol", value="mine"), "protocol"),
        (spoil("basis", "notes", value=[1]), "notes"),
        (spoil("basis", "layers", value=[]), "not a whole"),
        (spoil("basis", "layers", "genes", "index", value=["G0000"] * 120), "repeats"),
        (spoil("basis", "values", "columns", value=["x"] * 501), "limit"),
        (lambda document: (layers := document["basis"]["layers"]).update(cytometry_members=layers["genes"]), "lacks"),
        (lambda document: document.pop("basis"), "lacks 'basis'"),
        ("[" * 100_000, "not a whole"),
        ("0" * 6_000_000, "past the limit"),
    ],
    ids=lambda given: given[:20] if isinstance(given, str) else "change",
)
def test_a_damaged_zip_file_is_refused_with_its_cause(change, message):
    basis = simulated_basis()
    basis = replace(basis, layers={"genes": basis.values[["B cell"]]})
    Path("good.zip").write_bytes(matrix_file.pack(NamedBasis("m", None, basis), pd.DataFrame(), []))
    document = json.loads(zipfile.Path("good.zip", "matrix.json").read_text())
    if callable(change):
        change(document)
    with zipfile.ZipFile("bad.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("matrix.json", json.dumps(document) if callable(change) else change)
    with pytest.raises(InputError, match=message):
        as_basis("bad.zip")


@needs_shared
def test_a_bulk_table_is_pointed_out_and_a_matrix_with_unknown_columns_is_not():
    assert "looks like a table of samples" in as_basis(DATA / "cohorts/hoek_gse64655/expression.tsv.gz").notes[0]
    for name in ("immunostates", "iris_abbas", "abis_seq"):
        values = pd.read_csv(DATA / f"signatures/{name}.tsv", sep="\t", index_col=0)
        assert as_basis(values.set_axis([f"c{place}" for place in range(values.shape[1])], axis=1)).notes == ()


def test_a_plain_export_is_a_compact_signature_scored_as_written(lab, cli):
    said = cli("basis", "export", "lab", "-o", "lab.tsv").err
    written = pd.read_csv("lab.tsv", sep="\t", index_col=0)
    assert len(written) < len(lab.basis.load("lab").basis.values)
    lab.basis.import_("lab.tsv", "plain", unit="tpm")
    r = lab.basis.compare("plain", "lab").comparison["r_after"].item()
    assert f"this table, under ν-SVR, has a mean r of {r:.3f}" in said


def test_credits_follow_the_lineage_and_later_edits(lab):
    lab.dataset.edit("first", citation="Ours 2020", licence="CC BY-SA 4.0")
    lab.basis.export("lab", "parent.zip")
    simulated.add_sorted(lab, "second", 2)
    lab.basis.import_("parent.zip", "theirs")
    lab.basis.calibrate(lab.basis.extend("theirs", "second").ref, "bulk")
    lab.dataset.edit("second", citation="Others 2021.", licence="CC0")
    citation = "the sorted cells of Ours 2020, and the sorted cells of Others 2021, and the measured proportions of"
    for name in ("child.zip", "child.tsv"):
        lab.basis.export("theirs@3", name)
    for text in (zipfile.Path("child.zip", "README.txt").read_text(), Path("child.tsv.credits.txt").read_text()):
        assert citation in text and "first: CC BY-SA 4.0" in text and "second: CC0" in text
        assert text.count("Others 2021") == 1
    run = lab.estimate("bulk", "theirs@3").provenance["run_id"]
    assert citation in lab.reports.run(run).html()


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_r_reads_the_same_matrix_from_both_files(cli):
    for name in ("blood.rds", "blood.tsv"):
        cli("basis", "export", "blood", "-o", name)
    script = """m <- readRDS("blood.rds"); t <- as.matrix(read.delim("blood.tsv", row.names = 1, check.names = FALSE))
    stopifnot(is.matrix(m), identical(dimnames(m), dimnames(t)), all(abs(m - t) < 1e-9))
    stopifnot(grepl("CC BY", comment(m)[2]))"""
    subprocess.run(["Rscript", "-e", script], check=True)
    pd.testing.assert_frame_equal(as_basis("blood.rds").basis.values, as_basis("blood.tsv").basis.values)
