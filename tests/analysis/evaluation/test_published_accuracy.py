"""The published matrices on real cohorts."""

import json
import runpy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from cellbasis.analysis.calibration.calibrate import calibrate
from cellbasis.analysis.calibration.parameters import CalibrationParameters
from cellbasis.analysis.evaluation import fingerprints
from cellbasis.api import evaluate
from cellbasis.api.inputs import as_cohort, read_named_matrix
from cellbasis.core.biology import HUMAN
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Cohort
from cellbasis.ingest.sheets.measured import read_measured
from simulated_cohorts import score
from support import DATA, ROOT, SHARED, needs_shared

pytestmark = needs_shared
TREE = CellTypeTree.builtin()
S13 = DATA / "cohorts/monaco_s13_rnaseq"


@cache
def s13():
    return as_cohort(S13 / "expression.tsv.gz", measured=S13 / "measured.tsv", unit="tpm", log="none")


@cache
def published(name, protocol=None):
    return read_named_matrix(DATA / "signatures" / name, None, protocol=protocol).basis


def calibrated(basis):
    names = HUMAN.genes.current_names(basis.values.index)
    child, findings = calibrate(basis, CalibrationParameters(), cohort=s13(), tree=TREE, gene_names=names)
    return child, findings.tables["accuracy"].set_index("stage")


def test_abis_seq_has_concordance_within_a_tenth_of_r_for_its_17_types():
    findings = evaluate.accuracy({"S13": s13()}, published("abis_seq.tsv", "abis"))
    types, pooled = findings.table.query("main"), findings.tables["pooled"].iloc[0]
    assert len(types) == 17 and (types["r"] - types["concordance"]).max() < 0.105
    assert (pooled["mean_r"], pooled["baseline_r"]) == pytest.approx((0.78, 0.86), abs=0.005)
    assert pooled["fitted_on"]


def test_calibration_undoes_random_scaling_of_abis_seq():
    basis = published("abis_seq.tsv", "abis")
    scrambled = replace(basis, values=basis.values * np.random.default_rng(0).uniform(0.2, 5, 17))
    (child, accuracy), original = calibrated(scrambled), calibrated(basis)[1].loc["before"]
    assert accuracy.loc["before", "rmse"] > 2 * original["rmse"]
    assert accuracy.loc["after", "rmse"] == pytest.approx(original["rmse"], rel=0.02)
    assert np.median(child.values.sum() / basis.values.sum()) == pytest.approx(1, abs=0.05)


def test_calibrated_immunostates_beats_the_published_one_on_left_out_samples():
    rmse = calibrated(published("immunostates.tsv"))[1]["rmse"]
    assert rmse["leave-one-out"] < 0.75 * rmse["before"]


def test_the_abis_matrices_are_flagged_on_s13_however_either_is_given():
    files = ["abis_seq.tsv", "abis_microarray.tsv", "upstream/sigmatrixRNAseq.txt", "upstream/sigmatrixMicro.txt"]
    coarse = read_measured(S13 / "measured_abis11.tsv", s13().expression.samples.index, TREE)
    other = DATA / "cohorts/finotello_gse107572"
    finotello = as_cohort(other / "expression.tsv.gz", measured=other / "measured.tsv", unit="tpm", log="none")
    for basis in map(published, files):
        basis = replace(basis, values=basis.values.round(2).add_prefix("x").iloc[::-1])
        assert fingerprints.was_fitted_on(basis, Cohort(s13().expression.select(["FY2H"])))
        assert fingerprints.was_fitted_on(basis, Cohort(finotello.expression, coarse))
        assert not fingerprints.was_fitted_on(basis, finotello)
    assert not fingerprints.was_fitted_on(published("immunostates.tsv"), s13())


def test_the_stored_fingerprints_are_those_of_the_published_files():
    stored = json.loads((ROOT / "analysis/evaluation/data/abis_fingerprints.json").read_text())
    shapes = [fingerprints.column_shapes(published(name)) for name in ("abis_seq.tsv", "abis_microarray.tsv")]
    assert stored["columns"] == sorted(set.union(*shapes))
    assert stored["samples"] == list(fingerprints.fingerprint(s13()))


def test_scores_equal_the_independent_scorers_for_the_types_that_both_define_alike():
    scorer = runpy.run_path(str(SHARED / "tools/score.py"))
    estimates = scorer["read"](SHARED / "reference/monaco_s13_rnaseq.abis_seq.abis.rlm.tsv")
    measured, classes = scorer["read"](S13 / "measured.tsv"), scorer["scored_cohorts"](S13.parent)[S13.name]["classes"]
    theirs = scorer["roll_up"](estimates)
    ours = score(estimates, published("abis_seq.tsv").cell_types, s13().measured, TREE).set_index("cell_type")
    for label, columns in classes.items():
        truth = measured[columns].sum(axis=1)
        row = ours.loc[label if label in TREE else f"{label} cell"]
        assert row["r"] == pytest.approx(theirs[label].corr(truth))
        assert row["bias"] == pytest.approx(pd.Series.mean(theirs[label] - truth))
