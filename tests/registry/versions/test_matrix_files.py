import json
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
from cellbasis.core.errors import InputError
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
    assert "lacks the weights" in cli("basis", "export", "lab", "-o", "lab.csv").err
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
