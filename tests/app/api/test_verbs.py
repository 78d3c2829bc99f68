"""One declaration serves every front end, and the words of a run follow what was done."""

import pandas as pd
import pytest

import cellbasis
import simulated
from cellbasis.api.run_options import RunKeywords
from cellbasis.api.verbs import every_verb
from cellbasis.cli.help import index
from cellbasis.core.keywords import declared
from cellbasis.ingest.options import ReadKeywords
from support import DATA, needs_shared

CHANGES = {
    "method": {"method": "nnls"},
    "protocol": {"method": "lm", "protocol": "vallania"},
    "level": {"level": "lineage"},
    "immune_only": {"immune_only": True},
    "permutations": {"permutations": 19},
    "seed": {"seed": 5},
}
NO_PART_IN_THE_NUMBERS = {"samples", "name", "threads"}
TESTED_BELOW = {"adapt", "factors_from", "target"}


def test_every_verb_has_its_command_and_says_what_each_parameter_is():
    for verb in every_verb():
        assert not verb.is_command or index()[verb.words]["path"] == verb.path
        assert all(part.meaning.text for part in verb.parameters.values()), verb.words


@needs_shared
def test_each_option_of_a_run_changes_its_words(empty_store):
    assert set(declared(RunKeywords)) == {*CHANGES, *TESTED_BELOW, *NO_PART_IN_THE_NUMBERS, *declared(ReadKeywords)}
    empty_store.cohort.add(DATA / "cohorts/racle_melanoma/expression.tsv.gz", "tumours")

    def words(**options):
        shown = empty_store.runs.show(empty_store.deconvolve("tumours", "tissue", **options).attrs["run_id"])
        return shown.methods

    for name, options in CHANGES.items():
        assert words(**options) != words(**{other: value for other, value in options.items() if other != name}), name
    assert "immune cells alone" in empty_store.runs.show(7).methods
    assert "shuffles" in words() and "shuffles" not in words(permutations=0)


@needs_shared
def test_adapting_reusing_factors_and_target_quantiles_change_the_words(empty_store):
    empty_store.cohort.add(DATA / "cohorts/newman_gse65133/expression.tsv.gz", "arrays")
    upstream = DATA / "signatures/upstream"
    abis = {"basis": upstream / "sigmatrixMicro.txt", "protocol": "abis"}
    target = pd.read_csv(upstream / "target.txt", header=None) * 2
    for options in ({}, {"adapt": True}, {"factors_from": 2}, abis, abis | {"target": target}):
        empty_store.deconvolve("arrays", permutations=0, **options)
    shown = [empty_store.runs.show(run) for run in range(1, 6)]
    assert len({run.methods for run in shown}) == 5
    assert [run.header.get("Adapt to this cohort") for run in shown[:3]] == [None, "yes", None]


@needs_shared
def test_unmeasured_types_are_no_flag_and_stay_untested_in_a_saved_table(empty_store):
    folder = DATA / "cohorts/blood_gse13015"
    table = empty_store.deconvolve(folder / "expression.tsv.gz", permutations=0)
    assert (
        not table["fit_flags"].str.contains("unmeasured").any() and table["fit_unmeasured"].str.contains("MAIT").any()
    )
    pd.testing.assert_frame_equal(empty_store.runs.export(1, "saved.xlsx"), table)
    tests = cellbasis.compare("saved.xlsx", "Group_test", samples=folder / "samples.tsv").set_index("cell_type")
    assert pd.isna(tests.at["MAIT cell", "p"]) and tests.at["B cell", "p"] < 0.05
    assert empty_store.runs.replay(1).reproduced and not empty_store.verify()


def test_a_run_that_declined_to_adapt_says_so(lab):
    values = simulated.mixtures(1, count=3)[0]
    shown = lab.runs.show(lab.deconvolve(values, "lab", adapt=True, unit="tpm").attrs["run_id"])
    assert shown.header["Adapt to this cohort"] == "asked for, but not done"
    assert "learnt" not in shown.methods


def test_a_repeat_keeps_what_was_chosen_and_takes_the_new_matrixs_defaults(lab):
    assert lab.runs.repeat(1, level="lineage").settings.method == "nnls"
    assert lab.runs.repeat(2).settings.level == "lineage"
    assert lab.runs.repeat(2, method=None, level=None).settings.method == "weighted"
    lab.basis.import_(simulated.profiles(), "plain", unit="tpm")
    assert lab.runs.repeat(4, "plain").settings.method == "svr"


@pytest.mark.parametrize("command", ["compare 1 --group arm", "evaluate accuracy --cohort bulk --basis lab"])
def test_asking_for_a_table_that_a_result_lacks_records_nothing(cli, lab, command):
    lab.cohort.annotate("bulk", samples=pd.DataFrame({"sample": [f"m{n}" for n in range(12)], "arm": ["a", "b"] * 6}))
    assert "There is no table" in cli(*command.split(), "--table", "by_time", code=2).err
    assert lab.evaluations.list().empty
