"""From a folder of sorted datasets to a promoted, exported child."""

import io
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import cellbasis
import simulated
from cellbasis.report.figures import figures
from support import DATA, needs_shared

LINEAR = {"unit": "tpm", "log": "none"}


def read(path):
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)


def write(table, path):
    table.to_csv(path, sep="\t", index=False)


@pytest.fixture
def folder():
    """A sound row; one with an unknown label and no unit; one whose file is missing."""
    Path("sorts").mkdir()
    for seed, name in enumerate("ab", 2):
        values, sheet = simulated.sorted_cells(seed)
        (values if name == "a" else values / 7).to_csv(f"sorts/{name}.tsv", sep="\t")
        sheet.replace({"NK cell": "gate 7"} if name == "b" else {}).to_csv(f"sorts/{name}.csv", index=False)
    rows = "Name,file,samples,unit,License\na,a.tsv,a.csv,tpm,CC0\nb,b.tsv,b.csv,,\nc,c.tsv,c.csv,,\n"
    Path("sorts/all.csv").write_text(rows)


def test_a_manifest_reports_every_problem_and_a_second_try_adds_the_rest(empty_store, folder, cli):
    said = cli("dataset", "add", "--manifest", "sorts/all.csv", code=2).err
    assert all(words in said for words in ("gate 7", "the column unit", "no file c.tsv", "no file c.csv"))
    assert empty_store.dataset.list()["name"].tolist() == ["a"] and empty_store.dataset.show("a").licence == "CC0"
    manifest, labels = read("sorts/all.todo.tsv"), read("sorts/all.labels.tsv")
    assert labels[["label", "used_in"]].to_numpy().tolist() == [["gate 7", "b"]]
    write(manifest.head(2).assign(unit="tpm"), "sorts/all.todo.tsv")
    write(labels.assign(cell_type="NK cell"), "sorts/all.labels.tsv")
    second = cli("dataset", "add", *said.split("add the rest with ")[1].split())
    assert read(io.StringIO(second.out))["added"].tolist() == ["False", "True"]
    assert "can build a matrix" in second.err and empty_store.dataset.show("b").type_counts["NK cell"] == 4


def test_mistakes_in_a_manifest_name_their_cause(empty_store, folder, cli):
    assert "either a file and --name" in cli("dataset", "add", "sorts/a.tsv", code=2).err
    with pytest.raises(cellbasis.InputError, match="cannot have units"):
        empty_store.dataset.add_manifest(pd.DataFrame({"name": ["a"], "file": "sorts/a.tsv", "units": "tpm"}))
    rows = {"name": ["a", "a", None], "file": ["sorts/a.tsv", "sorts/b.tsv", "sorts/a.tsv"], "force": ["", "", "maybe"]}
    with pytest.raises(cellbasis.ManifestError) as refusal:
        empty_store.cohort.add_manifest(pd.DataFrame(rows))
    twice, nameless = refusal.value.problems["problem"]
    assert "the column replace" in twice and "no name" in nameless and "yes or no" in nameless


def test_a_manifest_rebuilds_once(lab, folder):
    lab.basis.auto_rebuild(True)
    rows = pd.DataFrame([{"name": name, "file": f"sorts/{name}.tsv", "samples": f"sorts/{name}.csv"} for name in "ab"])
    lab.dataset.add_manifest(rows.assign(**LINEAR), labels={"gate 7": "NK cell"})
    assert len(lab.basis.list("lab")) == 2


def test_several_inputs_are_each_a_run(lab, cli):
    simulated.mixtures(3, count=2)[0].to_csv("more.tsv", sep="\t")
    printed = read(io.StringIO(cli("deconvolve", "bulk", "more.tsv", "--basis", "lab", "--unit", "tpm").out))
    assert printed["cohort"].value_counts().to_dict() == {"bulk": 12, "more.tsv": 2}
    table = lab.deconvolve(["bulk", "more.tsv"], "lab", unit="tpm")
    assert [run["run_id"] for run in table.attrs["runs"].values()] == [4, 5]
    assert table["B cell"].tolist() == pytest.approx(printed["B cell"].astype(float).tolist())


def test_a_type_is_added_from_data_that_the_matrix_holds(lab):
    lab.basis.build("few", cell_types=simulated.TYPES[:4])
    with pytest.raises(cellbasis.InputError, match="only the cell types named"):
        lab.basis.build("few", cell_types="monocyte")
    child = lab.basis.extend("few", cell_types="monocyte")
    assert lab.basis.load(child.ref).basis.values.idxmax(axis=1)["SIM85"] == "monocyte"
    assert not lab.basis.show(child.ref, accuracy=False).warnings
    lab.dataset.set_aside("first", "d1_0")
    assert lab.basis.rebuild(child.ref).n_cell_types == 5 and lab.verify() == []


def test_the_notes_of_worth_and_export_have_kinds(lab):
    lab.dataset.edit("first", study="ours", citation="Our sorts")
    lab.cohort.edit("bulk", study="ours")
    lab.basis.calibrate("lab", "bulk")
    assert [note.kind for note in lab.basis.worth("lab@2").notes[-2:]] == ["not_counted", "calibration_left_out"]
    kinds = {note.kind for note in lab.basis.export("lab@2").attrs["notes"]}
    assert kinds == {"plain_table", "verdict", "flattered", "credit"}


def test_worth_finds_the_dataset_that_helps_and_makes_no_version(lab):
    lab.basis.import_(simulated.profiles() ** 0.3, "flat", unit="tpm")
    added = simulated.add_sorted(lab, "basophils", 3, types=["basophil"])
    assert "cannot make a matrix alone" in added.notes[-1]
    child = lab.basis.extend("flat", cell_types="basophil", parameters={"prior_weight": 0.5})
    before, found = lab.basis.list(), lab.basis.worth(child.ref)
    table = found.table.set_index("dataset")
    assert table.loc["first", "rmse_gain_points"] > 1 and table["needed_for"].tolist().count("basophil") == 1
    assert "first adds most to flat@2" in found.notes[0] and "basophil" in found.notes[1]
    assert set(figures(found)) == {"cytometry", "simulation"} and lab.basis.list().equals(before)
    with pytest.raises(cellbasis.ConflictError, match="not made from this store's datasets"):
        lab.basis.worth("flat@1")


@needs_shared
def test_eight_commands_lead_from_sorted_datasets_to_an_exported_child(cli):
    def manifest(path, kind, part, names, **columns):
        folders = [DATA / kind / name for name in names]
        files = {
            "file": [each / "expression.tsv.gz" for each in folders],
            part: [each / f"{part}.tsv" for each in folders],
        }
        write(pd.DataFrame({"name": names} | files | columns), path)

    sorts = ["linsley_gse60424", "means_monaco_hpa"]
    manifest("sorts.tsv", "sorted", "samples", sorts, unit=["counts", "tpm"], licence=["", "CC BY-SA 4.0"])
    manifest("bulk.tsv", "cohorts", "measured", ["newman_gse127813", "monaco_s13_rnaseq"])
    write(pd.DataFrame({"label": ["Progenitor cell"], "cell_type": "-"}), "labels.tsv")
    cli("init")
    cli("dataset", "add", "--manifest", "sorts.tsv", "--labels", "labels.tsv")
    cli("cohort", "add", "--manifest", "bulk.tsv")
    cli("basis", "import", DATA / "signatures/immunostates.tsv", "--name", "immunostates")
    extended = cli("basis", "extend", "immunostates", "--cell-type", "MAIT").err
    promoted = cli("basis", "promote", "immunostates@2")
    exported = cli("basis", "export", "immunostates", "-o", "child.tsv").err
    cli("basis", "export", "immunostates", "-o", "child.zip")

    assert "is more accurate than immunostates@1: on newman_gse127813," in extended
    assert "shares GSE107011 with means_monaco_hpa" in promoted.out and "this table, under ν-SVR, has" in exported
    assert "MAIT cell" in read("child.tsv") and len(read("child.tsv")) < 1000
    credits = zipfile.Path("child.zip", "README.txt").read_text()
    assert "Vallania" in credits and "means_monaco_hpa: CC BY-SA 4.0" in credits
