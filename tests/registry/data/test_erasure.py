import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st

import cellbasis
import simulated
from cellbasis import Store
from cellbasis.analysis.evaluation import accuracy
from cellbasis.api import deconvolution
from cellbasis.api.studies import downstream
from cellbasis.core.documents import table_to_document
from cellbasis.core.messages import ConflictError, Note, NotFoundError, Option, StoreError, Verb, of_kind
from cellbasis.core.records import Findings
from cellbasis.registry.data.erasure.mentions import Mentions, Names, People, Subject
from cellbasis.registry.store import schema, service
from open_stores import execute, kept_open

READ = {"unit": "tpm", "log": "none"}
QUICK = {"method": "lm", "permutations": 0}
DONOR, SAMPLES, DISEASE = "Qz-7731", ["Wx90412", "Wx90413", "Jv55120"], "Kikuchi lymphadenitis"


def every_cell(path):
    """The text of every table, and every number in it."""
    texts, numbers = [], []
    with duckdb.connect(path, read_only=True) as connection:
        for (table,) in connection.sql("SELECT table_name FROM duckdb_tables").fetchall():
            texts.append(str(connection.sql(f"FROM {table}").fetchall()))
        for table, column in (("single_rows", "amounts"), ("double_rows", "amounts"), ("run_samples", "proportions")):
            numbers += [row[0] for row in connection.sql(f"SELECT unnest({column}) FROM {table}").fetchall()]
    return "\n".join(texts).lower(), set(numbers)


def test_no_trace_of_a_donor_is_left_in_any_table_or_byte(lab, cli):
    values, shares = simulated.mixtures(60)
    names = dict(zip(["m0", "m1"], SAMPLES, strict=False))
    values, shares = values.rename(columns=names), shares.rename(index=names)
    donors = [DONOR, DONOR, *(f"P{number}" for number in range(10))]
    sheet = pd.DataFrame({"sample": values.columns, "subjectId": donors, "arm": ["a", "b"] * 6})
    sheet["disease"] = [DISEASE, DISEASE, *[None] * 10]
    cells, labels = simulated.sorted_cells(2)
    cells, labels = cells.rename(columns={"d2_0": SAMPLES[2]}), labels.replace({"d2_0": SAMPLES[2]})
    with kept_open(lab):
        lab.cohort.add(
            values, "trial", samples=sheet.assign(subjectId=donors[::-1]), measured=shares.reset_index(), **READ
        )
        lab.deconvolve("trial", "lab", **QUICK)
        lab.cohort.annotate("trial", samples=sheet, reason=f"{DONOR} was mixed up")
        lab.dataset.add(cells, "second", samples=labels.assign(donor=[DONOR, *[None] * 19]), **READ)
        lab.basis.rebuild("lab")
        before = lab.deconvolve((2 * values.iloc[:, :5]).add_prefix("rerun "), "lab", **QUICK, **READ)
        lab.deconvolve(values.iloc[:, :1], "lab", name=f"{SAMPLES[0]}_tpm.tsv", **QUICK, **READ)
        cellbasis.evaluate.accuracy(cohorts=["trial"], bases=["lab"], methods=["lm"], store=lab)
        cellbasis.compare(2, "arm", store=lab)
        lab.cohort.add(values.iloc[:, :2], f"{DONOR} visits", **READ)
        lab.cohort.remove(f"{DONOR} visits")
        with lab.database.write() as transaction:
            outcome = {"notes": [f"Flagged {SAMPLES[1]}."]}
            transaction.insert(
                schema.jobs, id=1, kind="add", subject="trial", server="s", state="done", outcome=outcome
            )
        estimates = lab.runs.export(2).iloc[:2, :5].to_numpy().ravel()
        assert "cohort trial, dataset second" in cli("erase", "--donor", DONOR, "--yes", code=2).err
        arguments = ["erase", "--donor", DONOR.lower(), "--in", "trial", "--in", "second"]
        assert "lab@2" in cli(*arguments, code=2).out
    words = [DONOR, *SAMPLES, DISEASE]
    amounts = {*values.iloc[:, :2].to_numpy().ravel(), *cells[SAMPLES[2]].astype(np.float32).tolist()}
    amounts |= {*(2 * values.iloc[:, :2]).to_numpy().ravel(), *estimates[estimates > 0]}
    measurements = [repr(share) for share in shares.iloc[:2].to_numpy().ravel().tolist()]

    def traces():
        text, numbers = every_cell(lab.path)
        content = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
        # Stored floats keep their low bytes, however their exponents are compressed.
        in_bytes = [word for word in (*words, *measurements) if word.encode() in content]
        in_bytes += [
            amount
            for amount in sorted(amounts)[::20]
            if np.float64(amount).tobytes()[:6] in content[::1] and np.float64(amount).tobytes()[:3] != bytes(3)
        ]
        return [word for word in (*words, *measurements) if word.lower() in text], amounts & numbers, in_bytes

    in_text, in_numbers, in_bytes = traces()
    assert len(in_text) == len(words) + len(measurements) and in_numbers == amounts and DONOR in in_bytes
    assert "Backups" in cli(*arguments, "--yes", "--reason", f"{DONOR} withdrew").err
    assert traces() == ([], set(), [])

    with kept_open(lab):
        assert lab.runs.list()["n_samples"].tolist() == [12, 10, 3]
        pd.testing.assert_frame_equal(lab.runs.export(3), before.iloc[2:])
        assert all(lab.runs.replay(run).reproduced for run in (1, 2, 3))
        assert lab.deconvolve("trial", "lab", **QUICK).attrs["run_id"] == 5
        assert lab.dataset.show("second").matrices["change"].tolist() == ["added", "partly erased"]
        assert lab.log()["details"][lab.log()["action"] == "erase"].item().endswith("Reason: [erased] withdrew.")
        assert lab.cohort.load("trial").measured.values.index.tolist() == values.columns[2:].tolist()


def test_a_name_is_erased_only_where_it_means_that_person(store):
    values = simulated.mixtures(50)[0]
    simulated.add_cohort(store, "namesakes", seed=51)
    store.cohort.add(values.iloc[:, :4].add_prefix("copy "), "copies", **READ)
    by_length = values.mul(np.random.default_rng(0).lognormal(size=len(values)), axis=0)
    store.deconvolve(by_length, "lab", name="other unit", **QUICK, **READ)
    store.deconvolve(simulated.mixtures(52)[0], "lab", name="stranger", **QUICK, **READ)
    with pytest.raises(ConflictError, match=r"cohort bulk, cohort namesakes, cohort copies, run 3 \(stranger\)"):
        store.erase(samples="m1")
    preview = store.erase(samples="m1", within="bulk")
    assert preview.touched[["kind", "name"]].to_numpy().tolist() == [["cohort", "bulk"], ["run", "1"], ["run", "2"]]
    assert "The same values are also in cohort copies, and stay there." in preview.notes
    assert store.erase(samples="m1", within="run 3").touched["name"].tolist() == ["3"]
    with pytest.raises(NotFoundError, match="not in first"):
        store.erase(samples="m1", within="first")


def test_a_fit_that_drew_on_the_erased_says_so_and_an_emptied_dataset_stays_whole(lab):
    with kept_open(lab):
        lab.deconvolve("bulk", "lab", method="lm", protocol="vallania", permutations=0)
    lab.erase(samples=["m0", *simulated.sorted_cells(1)[1]["sample"]], yes=True)
    with kept_open(lab):
        assert lab.runs.replay(1).reproduced
        assert "erased from it (1)" in lab.runs.replay(2).notes[-1]
        assert lab.dataset.list()[["n_samples", "retired"]].to_numpy().tolist() == [[0, True]]
        assert "dataset first was erased" in lab.basis.status()["reasons"][0]
        assert lab.dataset.show("first").samples.empty


@pytest.mark.parametrize(
    ("module", "step", "verb"),
    [
        (downstream, "compare_proportions", lambda lab, **sheet: cellbasis.compare(1, "arm", store=lab, **sheet)),
        (accuracy, "evaluate_accuracy", lambda lab, **_: cellbasis.evaluate.accuracy("bulk", "lab", store=lab)),
    ],
)
def test_work_that_read_a_sample_before_its_erasure_is_not_recorded(lab, monkeypatch, module, step, verb):
    compute = getattr(module, step)

    def interrupted(*given, **options):
        monkeypatch.setattr(module, step, compute)
        lab.erase(samples="m11", yes=True)
        return compute(*given, **options)

    monkeypatch.setattr(module, step, interrupted)
    sheet = pd.DataFrame({"sample": simulated.mixtures(50)[0].columns, "arm": ["a", "b"] * 6})
    with pytest.raises(ConflictError, match="just erased"):
        verb(lab, samples=sheet)
    assert lab.evaluations.list().empty
    verb(lab, samples=sheet[:-1])
    assert len(lab.evaluations.list()) == 1 and "'m11'" not in every_cell(lab.path)[0]


def test_a_run_or_findings_that_were_made_before_an_erasure_are_not_recorded(lab, monkeypatch):
    compute, findings = deconvolution.run, Findings("mine", {"table": lab.runs.export(1)})

    def interrupted(*given, **options):
        lab.erase(samples="m11", yes=True)
        return compute(*given, **options)

    monkeypatch.setattr(deconvolution, "run", interrupted)
    with pytest.raises(ConflictError, match="just erased"):
        lab.deconvolve("bulk", "lab", **QUICK)
    with kept_open(lab):
        with pytest.raises(ConflictError, match="erased: m11"):
            lab.evaluations.record(findings, {})
        simulated.add_cohort(lab, "namesakes", seed=51)
        with pytest.raises(ConflictError, match="erased: m11"):
            lab.evaluations.record(findings, {"cohorts": ["bulk"]})
        assert lab.evaluations.record(findings, {"cohorts": ["namesakes"]}) == 1


def trial(store, name="trial", seed=60, **columns):
    values = simulated.mixtures(seed)[0].add_prefix(f"{name[0]}{seed}-")
    store.cohort.add(values, name, samples=pd.DataFrame({"sample": values.columns, **columns}), **READ)
    return values


def test_what_only_matches_a_name_is_listed_and_left_until_the_user_says_otherwise(lab):
    donors = ["P001", "Young", *(f"Q{number}" for number in range(10))]
    with kept_open(lab):
        trial(lab, donor=donors, plate=["P001"] * 6 + ["P002"] * 6, relative=[None] * 11 + ["son of P001"])
        trial(lab, "young-vs-old", 61, age_group=["young", "old"] * 6)
        lab.cohort.set_aside("trial", "t60-m5", "plate P001 dried out")
        preview = lab.erase(donors=["P001", "Young"])
    left = {("trial", "plate"), ("trial", "relative"), ("trial", "set_aside"), ("trial", "log")}
    left |= {("young-vs-old", "age_group"), ("young-vs-old", "name")}
    assert set(zip(preview.left["name"], preview.left["where"], strict=True)) == left
    assert {note.fields["where"] for note in of_kind(preview.notes, "match")} == {where for _, where in left}
    done = lab.erase(donors=["P001", "Young"], yes=True)
    pd.testing.assert_frame_equal(done.touched, preview.touched)
    sheet = lab.cohort.show("trial").samples
    assert sheet["plate"].tolist() == ["P001"] * 4 + ["P002"] * 6 and sheet["set_aside"][3] == "plate P001 dried out"
    assert lab.cohort.show("young-vs-old").samples["age_group"].tolist() == ["young", "old"] * 6
    with pytest.raises(NotFoundError, match=r"No sheet names the donor.*“relative” in cohort trial"):
        lab.erase(donors="P001")
    lab.erase(donors="P001", also="relative", yes=True)
    sheet = lab.cohort.show("trial").samples
    assert (sheet["relative"][9], sheet["plate"][0]) == ("son of [erased]", "P001")
    lab.erase(donors="Young", also="all", yes=True)
    assert "young" not in every_cell(lab.path)[0] and "erased-vs-old-1" in lab.cohort.names()


NAMES = st.sampled_from(["P001", "p001", "P001-b", "Young", "young", "2021", "3", "7", "B cell", "S 1", "a"])


@settings(
    max_examples=int(os.environ.get("CELLBASIS_TEST_SEQUENCES", "5")),
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)
@given(st.data())
def test_an_erasure_changes_no_value_of_anyone_else(templates, data):
    """Samples, donors, cells, reasons and cohorts all take their names from one small pool."""
    store = Store(shutil.copy(templates / "empty.duckdb", "lab.duckdb"))
    names, sheets = data.draw(st.lists(NAMES, min_size=2, max_size=2, unique=True)), {}
    with kept_open(store):
        for seed, name in enumerate(names):
            samples = data.draw(st.lists(NAMES, min_size=5, max_size=5, unique_by=str.lower))
            cells = {column: data.draw(st.lists(NAMES, min_size=5, max_size=5)) for column in ("donor", "plate")}
            values, shares = simulated.mixtures(seed, count=5)
            values.columns = shares.index = pd.Index(samples, name="sample")
            sheets[name] = pd.DataFrame({"sample": samples, **cells})
            store.cohort.add(values, name, samples=sheets[name], measured=shares.reset_index(), **READ)
            store.deconvolve(name, simulated.profiles(), **QUICK)
            store.cohort.set_aside(name, samples[-1], f"like {data.draw(NAMES)}")
            store.cohort.edit(name, description=f"About {data.draw(NAMES)}")
            table = sheets[name].assign(cohort=name, p=0.5)
            store.evaluations.record(Findings("mine", {"table": table}), {"cohorts": [name]})

    def everybody():
        found = {}
        with kept_open(store):
            for number, name in enumerate(names, 1):
                shown = store.cohort.show(name)
                tables = [shown.samples, shown.measurements, store.evaluations.get(number).table]
                tables = [*(table.set_index("sample") for table in tables), store.runs.export(number)]
                whole = pd.concat([*tables, store.cohort.export(name).T], axis=1).assign(about=shown.description)
                found |= {(name, sample): list(map(str, row)) for sample, row in whole.iterrows()}
        return found

    sheet, by = sheets[names[0]], data.draw(st.sampled_from(["sample", "donor"]))
    who = data.draw(st.sampled_from(sheet[by].tolist()))
    theirs = {(names[0], sample) for sample in sheet["sample"][sheet[by].str.lower() == who.lower()]}
    assume(len(theirs) < len(sheet))
    before = everybody()
    store.erase(**{f"{by}s": who}, within=f"cohort {names[0]}", yes=True)
    assert everybody() == {key: row for key, row in before.items() if key not in theirs}


def test_near_misses_are_named(store):
    values = trial(store, donor=[f"D{number:03}" for number in range(12)])
    store.cohort.add(simulated.mixtures(62)[0].rename(columns={"m0": "T60_M1"}), "shouted", **READ)
    rounded = 2 ** np.log2(values.iloc[:, :3]).round(1)
    store.deconvolve(rounded.set_axis(list("xyz"), axis=1), "lab", name="rounded", **QUICK, **READ)
    for request in ({"samples": "t60-m1"}, {"donors": "D001"}):
        near = [
            (note.fields["place"], note.fields["names"]) for note in of_kind(store.erase(**request).notes, "near_miss")
        ]
        assert near == [("cohort shouted", ["T60_M1"]), ("run 2 (rounded)", ["y"])]
    for request, cure in [
        ({"samples": "d001"}, Option("donors", "D001")),
        ({"donors": "t60-m2"}, Option("samples", "t60-m2")),
        ({"samples": "T60-M2"}, Option("samples", "t60-m2")),
    ]:
        with pytest.raises(NotFoundError, match="cohort trial has") as refusal:
            store.erase(**request)
        assert refusal.value.cures == (cure,)


def test_what_was_erased_comes_back_by_no_door_unless_forced(lab):
    sheet = pd.DataFrame({"donor": [f"D{number:03}" for number in range(12)]})
    values = trial(lab, **sheet)
    sheet, fresh = sheet.assign(sample=values.columns), simulated.mixtures(63)[0]
    theirs = Store.init("theirs.duckdb")
    theirs.deconvolve(values.add_prefix("their "), simulated.profiles(), **QUICK, **READ)
    lab.erase(donors="D001", yes=True)
    with kept_open(lab):
        visit = pd.DataFrame({"sample": ["m0"], "donor": "D001"})
        for attempt in (
            lambda: lab.cohort.add(values, "trial", append=True, **READ),
            lambda: lab.cohort.add(values * fresh.to_numpy(), "trial", replace=True, **READ),
            lambda: lab.cohort.add(fresh[["m0"]], "trial", samples=visit, append=True, **READ),
            lambda: lab.cohort.add(3 * values[::-1].add_prefix("new "), "other", **READ),
            lambda: lab.deconvolve(values, "lab", **QUICK, **READ),
            lambda: lab.import_("theirs.duckdb"),
        ):
            with pytest.raises(ConflictError, match=r"erased from the store: (\w+ )?(t60-m1|D001)\."):
                attempt()
        assert "t60-m1" in " ".join(
            lab.cohort.add(fresh, "trial", samples=pd.concat([sheet, visit[["sample"]]]), append=True, **READ).notes
        )
        lab.deconvolve("trial", "lab", samples=sheet, **QUICK)
        with lab.database.write() as transaction:
            for outcome in ({"error": "No sheet names the donor 'd001'."}, {"notes": ["t60-m10 and D002 are fine."]}):
                number = service.add_job(transaction, "erase preview", "t60-m1.tsv", "server")["id"]
                service.finish_job(transaction, number, state="done", outcome=outcome)
        assert [bool(lab.database.look_up(service.load_job, number)["outcome"]) for number in (1, 2)] == [False, True]
    assert not re.search(r"\b(d001|t60-m1)\b", every_cell(lab.path)[0])
    assert lab.cohort.add(values, "trial", append=True, force=True, **READ).n_samples == 24
    assert lab.deconvolve(values.iloc[:, :2], "lab", **QUICK, **READ).attrs["run_id"] == 3


def test_no_draft_ever_holds_the_erased_and_a_killed_one_is_cleared_away(lab, monkeypatch):
    trial(lab, donor=[DONOR, *"bcdefghijkl"])
    kill = f"""import os, cellbasis
from cellbasis.registry.store import store_file
store_file.put_in_place = lambda *_: os._exit(9)
cellbasis.Store().erase(donors={DONOR!r}, yes=True)"""
    assert subprocess.run([sys.executable, "-c", kill]).returncode == 9
    hidden = [path.read_bytes() for path in Path().glob(".*/*")]
    assert hidden and not any(DONOR.encode() in content for content in hidden)
    assert len(lab.cohort.show("trial").samples) == 12 and not list(Path().glob(".*"))
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    lab.erase(donors=DONOR, yes=True)
    assert synced[-2:] == [lab.path.stat().st_ino, lab.path.parent.stat().st_ino]


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE double_rows SET amounts = list_reverse(amounts) WHERE position = 5",
        "UPDATE single_rows SET amounts = list_reverse(amounts) WHERE position = 5",
        "UPDATE run_samples SET fit_r = 1 WHERE position = 5",
        "UPDATE sample_set_revisions SET platform = 'x'",
        "UPDATE events SET details = 'Set aside m1.' WHERE subject = 'bulk'",
    ],
)
def test_an_erasure_hides_no_damage(lab, edit):
    execute(lab, edit)
    with pytest.raises(StoreError, match=r"damaged|failed a check"):
        lab.erase(samples="m1", yes=True)
    assert lab.verify() and len(lab.cohort.show("bulk").samples) == 12


def test_the_labs_own_table_is_still_traced_after_an_erasure(lab):
    table = lab.runs.export(1).round(4)
    lab.erase(samples="m0", yes=True)
    found = lab.runs.which(table.reset_index())
    assert found["run_id"].tolist() == [1] and "1 of the rows could not be checked" in found.attrs["notes"][1]
    with pytest.raises(NotFoundError, match="edited"):
        lab.runs.which(table.rename(index={"m1": "stranger"}).reset_index())


def test_text_loses_the_name_and_nothing_else():
    mentions = Mentions({"17-002", "3", "Maud"}, staying={"17-002-b", "17-0021"})
    said = "X17.002 as 17-002, 17-002_tpm.tsv, 17-002-b, 17-0021; revision 3 set aside '3' and Maud, not Maude"
    kept = "[erased] as [erased], [erased]_tpm.tsv, 17-002-b, 17-0021; revision 3 set aside '[erased]' and [erased]"
    kept += ", not Maude"
    assert mentions.notes([said], Subject("log", "a", related=True)) == (kept,)
    assert Names({"2021"}).without("2021 had 0.2021") == "[erased] had 0.2021"


def test_a_note_loses_names_from_its_fields_and_keeps_its_words():
    cure = Verb("dataset restore", ("first", "Maud"))
    note = Note("odd", "Maud: {samples} on day {day}; {cure}", samples=["3", "33"], day=3, cure=cure)
    (cleaned,) = Mentions({"3", "Maud"}).notes([note], Subject("run", "1", related=True))
    assert (
        cleaned == "Maud: [erased], 33 on day 3; `store.dataset.restore('first', '[erased]')`" and cleaned.kind == "odd"
    )


def test_a_table_loses_no_row_of_a_namesake():
    theirs = People(set("34"), set("2"))
    rows = ["A22", "A13", "A32", "A42", "A54", "B32"]
    table = table_to_document(pd.DataFrame(map(list, rows), columns=["cohort", "sample", "subject"]))
    mentions = Mentions({"2", "3", "4"}, by_scope={None: theirs, "A": theirs, "B": People()})
    kept = mentions.table(table, Subject("evaluation", "1", related=True))["data"]
    assert ["".join(row) for row in kept] == ["A2[erased]", "A13", "A54", "B32"]
    assert mentions.table(table, Subject("evaluation", "2")) == table and list(mentions.left) == [
        ("evaluation", "2", "rows")
    ]


def test_a_group_in_an_analysis_own_sheet_keeps_its_name(lab):
    values = trial(lab, donor=["Young", *(f"Q{number}" for number in range(11))])
    lab.deconvolve("trial", "lab", **QUICK)
    sheet = pd.DataFrame({"sample": values.columns, "age": ["Young", "Old"] * 6})
    answer = cellbasis.comparison(2, "age", samples=sheet, store=lab).answer
    lab.erase(donors="Young", yes=True)
    assert "Young" in answer and lab.runs.analyses()["answer"].item() == answer
    assert "t60-m0" not in every_cell(lab.path)[0] and "Young" in str(lab.evaluations.get(1).tables["sheet"])
