from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar

from cellbasis.analysis.calibration.calibrate import calibrate
from cellbasis.analysis.calibration.merges import partitions, ranked, search_merges
from cellbasis.analysis.calibration.microarray import cross_platform_ratios
from cellbasis.analysis.calibration.parameters import CalibrationParameters
from cellbasis.analysis.evaluation.fingerprints import was_fitted_on
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Cohort, Expression, Reference
from cellbasis.core.messages import InputError
from cellbasis.core.results import Settings
from cellbasis.deconv.runner import run
from simulated_cohorts import TYPES, measured_as, simulated_basis, simulated_cohort

TREE = CellTypeTree.builtin()
MRNA = np.array([1.2, 0.8, 0.8, 1.5, 3.0, 0.3])


def calibrated(basis, cohort=None, reference=None, matched=None, gene_names=None, **parameters):
    inputs = {"cohort": cohort, "reference": reference, "matched": matched, "gene_names": gene_names or {}}
    return calibrate(basis, CalibrationParameters(**parameters), tree=TREE, **inputs)


def error(basis, cohort):
    estimates = run(cohort.expression, basis, Settings(permutations=0)).proportions
    return np.sqrt(np.square(estimates - cohort.measured.values).mean(axis=None))


def test_the_fitted_factor_is_the_optimum_of_the_papers_objective():
    basis = simulated_basis(protocol="abis")
    cohort = simulated_cohort(basis, 10, noise=0.4, mrna=MRNA)
    beta, rho = run(cohort.expression, basis).proportions["monocyte"], cohort.measured.values["monocyte"]
    best = minimize_scalar(lambda alpha: np.linalg.norm(beta / alpha - rho), bounds=(0.1, 10)).x
    assert calibrated(basis, cohort)[0].mrna_factors["monocyte"] == pytest.approx(best, rel=1e-4)


@pytest.mark.parametrize(
    ("protocol", "method"),
    [("abis", "rlm"), ("abis", "qp"), ("standard", "nnls"), ("standard", "svr"), ("standard", "pert")],
)
def test_the_child_is_right_on_new_samples_under_its_own_protocol_and_method(protocol, method):
    basis = simulated_basis(protocol=protocol, method=method)
    cohort, new = (simulated_cohort(basis, 8, mrna=MRNA, total=1, seed=seed) for seed in (0, 1))
    child, findings = calibrated(basis, cohort)
    assert error(child, new) < 0.01 < 0.05 < error(basis, new)
    assert findings.tables["accuracy"].set_index("stage").loc["leave-one-out", "rmse"] < 0.01
    assert was_fitted_on(child, cohort) and not was_fitted_on(child, new)


def test_a_left_out_sample_has_no_say_in_its_own_estimate():
    basis = simulated_basis(protocol="abis")
    cohort = simulated_cohort(basis, 6, noise=0.3, mrna=MRNA)
    altered = cohort.measured.values.copy()
    altered.iloc[0] = altered.iloc[0, ::-1].to_numpy()
    first, second = (
        calibrated(basis, own)[1].tables["points"].query("sample == 's0_0'").set_index("stage")["estimated"]
        for own in (cohort, replace(cohort, measured=measured_as(altered)))
    )
    np.testing.assert_allclose(first["leave-one-out"], second["leave-one-out"])
    assert not np.allclose(first["after"], second["after"])


def test_members_of_a_measured_type_share_a_factor_and_unmeasured_types_keep_their_share():
    basis = simulated_basis(method="nnls")
    cohort = simulated_cohort(basis, mrna=MRNA)
    truth = cohort.measured.values
    broad = truth[["B cell", "NK cell", "monocyte"]].assign(**{"T cell": truth["CD4 T cell"] + truth["CD8 T cell"]})
    child, findings = calibrated(basis, replace(cohort, measured=measured_as(broad)))
    factors = pd.Series(child.mrna_factors)
    assert factors["CD4 T cell"] == factors["CD8 T cell"]
    np.testing.assert_allclose(factors.iloc[:5] / factors.iloc[0], MRNA[:5] / MRNA[0], rtol=0.03)
    before, after = (run(cohort.expression, own).proportions["neutrophil"].mean() for own in (basis, child))
    assert after == pytest.approx(before, rel=0.05)
    assert "Nothing was measured for neutrophil" in " ".join(findings.notes)


def test_calibrating_twice_changes_nothing_and_old_gene_names_are_kept():
    basis = simulated_basis(protocol="abis")
    cohort = simulated_cohort(basis, 6, mrna=MRNA)
    old = basis.renamed({"G0000": "OLD"})
    once = calibrated(old, cohort, gene_names={"OLD": "G0000"})[0]
    twice = calibrated(once, cohort, gene_names={"OLD": "G0000"})[0]
    assert twice.values.index.equals(old.values.index)
    assert twice.mrna_factors == pytest.approx(once.mrna_factors)


def test_yields_are_relative_to_pbmc_and_replace_the_factors_that_a_matrix_carries():
    basis = simulated_basis()
    yields = {"PBMC": 2.0, "T cell": 1.0, "naive B cell": 1.0, "memory B cell": 4.0, "monocyte": 6.0}
    child = calibrated(basis, factor="rna-yield", yields=yields)[0]
    assert child.mrna_factors == pytest.approx(dict(zip(TYPES, [1, 0.5, 0.5, 1, 3, 1], strict=True)))
    pd.testing.assert_frame_equal(calibrated(child, factor="rna-yield", yields=yields)[0].values, child.values)


@pytest.mark.parametrize("factor", ["tmm", "housekeeping"])
def test_factors_from_sorted_cells_find_the_mrna_that_a_few_genes_add(factor):
    generator = np.random.default_rng(0)
    core = generator.lognormal(5, 1, 2000)

    def dataset(mrna):
        types = np.repeat(list(mrna), 3)
        molecules = core[:, None] * generator.lognormal(0, 0.1, (2000, len(types)))
        for place, name in enumerate(types):
            molecules[place // 3, place] += (mrna[name] - 1) * core.sum()
        values = pd.DataFrame(1e6 * molecules / molecules.sum(axis=0)).rename(index=str, columns=str)
        return Expression(values, "tpm", pd.DataFrame({"cell_type": types}, values.columns))

    datasets = {"a": dataset({"PBMC": 2, "B cell": 1, "monocyte": 4}), "b": dataset({"B cell": 1, "NK cell": 3})}
    child = calibrated(simulated_basis(), reference=Reference(datasets, TREE), factor=factor)[0]
    assert child.mrna_factors == pytest.approx(dict(zip(TYPES, [0.5, 1, 1, 1.5, 2, 1], strict=True)), rel=0.04)


def on_arrays(cohort, seed):
    """The same samples, each with a brightness of its own, on an array that lacks a few genes."""
    values = cohort.expression.values.iloc[3:]
    brightness = np.random.default_rng(seed).uniform(6, 9, values.shape[1])
    return replace(cohort, expression=Expression(values * brightness, "intensity")), brightness


def test_the_microarray_variant_scales_by_matched_rna_seq_and_stores_a_target():
    basis = simulated_basis(method="rlm")
    sequenced, new = (simulated_cohort(basis, 12, mrna=MRNA, seed=seed) for seed in (0, 1))
    (arrays, brightness), (new, _) = on_arrays(sequenced, 0), on_arrays(new, 1)
    np.testing.assert_allclose(
        cross_platform_ratios(arrays.expression.values, sequenced.expression.values)[0], brightness
    )
    child = calibrated(basis, arrays, matched=sequenced)[0]
    assert (child.protocol, child.unit, len(child.values)) == ("abis", "intensity", 117)
    np.testing.assert_allclose(child.target, np.sort(sequenced.expression.values.iloc[3:], axis=0).mean(axis=1))
    assert error(child, new) < error(basis, new) / 2
    assert error(calibrated(basis, arrays, microarray=True)[0], new) == pytest.approx(error(child, new), rel=0.2)


def test_what_a_calibration_lacks_is_named():
    basis = simulated_basis()
    cohort = simulated_cohort(basis, 2)
    for inputs, message in [
        ({"cohort": Cohort(cohort.expression)}, "measured proportions"),
        ({"cohort": cohort}, "3 samples or more"),
        ({"cohort": cohort, "microarray": True}, "array intensities"),
        ({"factor": "tmm"}, "datasets"),
        ({"factor": "rna-yield"}, "yields"),
        ({"factor": "rna-yield", "yields": {"B cell": 0.0}}, "positive"),
    ]:
        with pytest.raises(InputError, match=message):
            calibrated(basis, **inputs)


def test_partitions_are_counted_by_the_bell_numbers():
    counts = [len({frozenset(own) for own in partitions([(k,) for k in range(n)])}) for n in range(1, 7)]
    assert counts == [1, 2, 5, 15, 52, 203]


@pytest.mark.parametrize("most", [1, 1000])
def test_the_beam_and_the_full_search_find_the_best_partition(most):
    def merit(partition):
        return sum(1 if a % 2 == b % 2 else -1 for group in partition for a in group for b in group)

    assert set(ranked([(k,) for k in range(6)], merit, most)[0]) == {(0, 2, 4), (1, 3, 5)}


def test_the_search_merges_only_types_that_cannot_be_told_apart():
    types = ("naive B cell", "switched memory B cell", "non-switched memory B cell", "NK cell", "monocyte")
    basis = simulated_basis(types, protocol="abis")
    twin = basis.values[types[1]] * np.random.default_rng(0).lognormal(0, 0.003, len(basis.values))
    basis = replace(basis, values=basis.values.assign(**{types[2]: twin}))
    table = search_merges(basis, simulated_cohort(basis, 30, noise=0.1), TREE).table.set_index("cell_type")
    assert list(table.index) == ["naive B cell", "memory B cell", "NK cell", "monocyte"]
    assert table.loc["memory B cell", "r"] > 0.9 > 0.5 > table.loc["memory B cell", "r_apart"]
