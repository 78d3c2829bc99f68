from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

import cellbasis
import simulated
from cellbasis.analysis.evaluation import accuracy
from cellbasis.api.studies import downstream
from cellbasis.core.documents import table_to_document
from cellbasis.core.errors import ConflictError, NotFoundError
from cellbasis.registry.data.erasure.mentions import ErasedNames, Mentions
from cellbasis.registry.store import schema
from open_stores import kept_open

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
        lab.deconvolve("bulk", "lab", method="weighted", adapt=True, permutations=0)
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


def test_text_loses_the_name_and_nothing_else():
    mentions = Mentions({"17-002", "3", "A"}, {"17-002"}, {}, {"17-002-b", "17-0021"}, None)
    said = "X17.002 as 17-002, 17-002_tpm.tsv, 17-002-b, 17-0021; revision 3 set aside '3', 'A' and AB"
    kept = "[erased] as [erased], [erased]_tpm.tsv, 17-002-b, 17-0021; revision 3 set aside "
    assert mentions.text(said, related=True) == kept + "'[erased]', '[erased]' and AB"
    assert mentions.text(said, related=False) == kept + "'3', 'A' and AB"


def test_a_table_loses_no_row_of_a_namesake():
    by_scope = {"A": ErasedNames(frozenset("34"), frozenset("2")), "B": ErasedNames()}
    rows = ["A22", "A13", "A32", "A42", "A54", "B32"]
    table = table_to_document(pd.DataFrame(map(list, rows), columns=["cohort", "sample", "subject"]))
    mentions = Mentions({"2", "3", "4"}, set(), by_scope, set(), None)
    assert ["".join(row) for row in mentions.table(table, related=True)["data"]] == ["A2[erased]", "A13", "A54", "B32"]
    assert mentions.table(table, related=False) == table


def test_other_samples_cells_survive_a_chance_match():
    names = {"2021", "Control", "Wx904", "Maud"}
    mentions = Mentions(names, names, {"A": ErasedNames(donors=frozenset({"2021", "Maud"}))}, set(), None)
    cells = ["2021-03-04", "Control", "twin of Wx904", "son of Maud"]
    assert list(map(mentions.data, cells)) == ["2021-03-04", "Control", "twin of [erased]", "son of [erased]"]
    assert mentions.text("2021 had 0.2021", related=False) == "[erased] had 0.2021"
