"""The runner on simulated mixtures: what a result may depend on, units, flags and refusals."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from threadpoolctl import threadpool_info, threadpool_limits

from cellbasis.core.basis import Basis
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError
from cellbasis.core.results import Settings
from cellbasis.deconv import fit_statistics as fit
from cellbasis.deconv import preparation as prepare
from cellbasis.deconv import runner
from cellbasis.deconv.runner import run
from cellbasis.deconv.solvers.interface import Model, Solution
from cellbasis.deconv.solvers.linalg import shares

TYPES = ["B", "CD4", "CD8", "NK"]
REGRESSIONS = ["lm", "nnls", "qp", "rlm", "svr"]
MARKERS = 80

_generator = np.random.default_rng(0)
PROFILES = pd.DataFrame(_generator.lognormal(2, 1, (9000, 4)), [f"G{i}" for i in range(9000)], TYPES)
PROFILES.iloc[:MARKERS] += np.repeat(np.eye(4), 20, axis=0) * _generator.uniform(300, 900, (MARKERS, 1))
PROFILES *= 1e6 / PROFILES.sum()
LENGTHS = pd.Series(_generator.uniform(500, 9000, 9000), PROFILES.index)
TRUTH = pd.DataFrame(_generator.dirichlet(np.full(4, 2.0), 20), [f"s{i}" for i in range(20)], TYPES)
EXACT = PROFILES @ TRUTH.T
NOISY = (EXACT * _generator.lognormal(0, 0.2, EXACT.shape)).iloc[:200]
# One sample of noise, so that some shuffles reach the solver.
NOISY["s3"] = _generator.permutation(NOISY["s3"].to_numpy())
BASIS = Basis(PROFILES.iloc[:MARKERS], "tpm")


def deconvolve(values, basis=BASIS, unit="tpm", threads=1, **settings):
    return run(Expression(values, unit, lengths=LENGTHS), basis, Settings(**settings), threads=threads)


def flags_of(result):
    return result.fit["fit_flags"].str.split(";").map(lambda names: set(names) - {""})


@pytest.mark.parametrize("protocol", ["standard", "vallania", "abis"])
@pytest.mark.parametrize("method", [*REGRESSIONS, "pert"])
def test_order_and_threads_change_nothing(method, protocol):
    first = deconvolve(NOISY, method=method, protocol=protocol, permutations=20).table()
    shuffled = NOISY.sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=2)
    basis = replace(BASIS, values=BASIS.values.iloc[::-1])
    second = deconvolve(shuffled, basis, method=method, protocol=protocol, permutations=20, threads=3).table()
    assert list(second.index) == list(shuffled.columns)
    assert_frame_equal(second.loc[first.index], first, check_exact=True)


@pytest.mark.parametrize("protocol", ["standard", "abis"])
@pytest.mark.parametrize("method", REGRESSIONS)
def test_a_sample_depends_on_no_other(method, protocol):
    together = deconvolve(NOISY, method=method, protocol=protocol).table()
    for name in ("s3", "s11"):
        alone = deconvolve(NOISY[[name]], method=method, protocol=protocol).table()
        assert_frame_equal(alone, together.loc[[name]], check_exact=True)


def test_runs_in_several_threads_at_once_agree_and_restore_blas():
    expected = deconvolve(NOISY).table()
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        for result in pool.map(lambda _: deconvolve(NOISY, threads=2), range(8)):
            assert_frame_equal(result.table(), expected, check_exact=True)
        assert threadpool_info() == before


def test_defaults_are_filled_in():
    def chosen(basis, **settings):
        done = deconvolve(NOISY, basis, **settings).settings
        return done.method, done.protocol, done.permutations

    assert chosen(BASIS) == ("svr", "standard", 100)
    assert chosen(replace(BASIS, protocol="abis")) == ("rlm", "abis", 100)
    assert chosen(replace(BASIS, method="nnls"), permutations=0) == ("nnls", "standard", 0)
    assert chosen(replace(BASIS, method="nnls"), protocol="abis") == ("rlm", "abis", 100)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "magic"}, "no method 'magic'"),
        ({"protocol": "mine"}, "no protocol 'mine'"),
        ({"permutations": -1}, "`permutations`"),
        ({"permutations": 2.5}, "`permutations`"),
        ({"permutations": 10**9}, "`permutations`"),
        ({"seed": -1}, "`seed`"),
        ({"threads": 0}, "`threads`"),
        ({"adapt": True}, "cannot adapt"),
        ({"method": "pert", "gene_factors": {"G1": 2.0}}, "cannot adapt"),
        ({"method": "weighted", "gene_factors": {"G1": -2.0}}, "must be positive"),
        ({"target": [1.0, 2.0]}, "uses no target"),
        ({"protocol": "abis", "target": [1.0, 1.0]}, "not all the same"),
        ({"groups": {"B": "B"}}, "no group for CD4"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        deconvolve(NOISY, **settings)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (NOISY.iloc[::8], "holds 10 of the basis's 80 genes"),
        (NOISY.iloc[:22], "too few for CD4, CD8, NK"),
        (NOISY.rename(index=str.lower), "holds 0 of"),
        (NOISY * np.nan, "holds 0 of"),
        (NOISY.iloc[:, :0], "no samples"),
        (NOISY.rename(columns={"s1": "s0"}), "repeats the samples s0"),
    ],
)
def test_unusable_tables_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        deconvolve(values)


@pytest.mark.parametrize("protocol", ["standard", "abis"])
@pytest.mark.parametrize("unit", ["counts", "cpm", "fpkm", "umi"])
def test_every_unit_gives_the_truth(unit, protocol):
    values = EXACT.mul(LENGTHS, axis=0) if unit in ("counts", "cpm") else EXACT
    result = deconvolve(values * np.arange(1, 21), unit=unit, protocol=protocol, method="lm")
    np.testing.assert_allclose(result.proportions, TRUTH, atol=1e-9)


def test_counts_keep_their_length_against_a_basis_in_counts():
    basis = Basis(BASIS.values.mul(LENGTHS.iloc[:MARKERS], axis=0), "counts")
    result = deconvolve(EXACT.mul(LENGTHS, axis=0), basis, "counts", method="lm")
    np.testing.assert_allclose(result.proportions, TRUTH, atol=1e-9)
    with pytest.raises(InputError, match="grow with gene length"):
        deconvolve(EXACT, basis)


def test_a_few_genes_of_counts_serve_for_shares_but_not_for_absolute_fractions():
    counts = EXACT.mul(LENGTHS, axis=0).iloc[:200]
    np.testing.assert_allclose(deconvolve(counts, unit="counts", method="lm").proportions, TRUTH, atol=1e-9)
    with pytest.raises(InputError, match="only 200 genes"):
        deconvolve(counts, unit="counts", protocol="abis")


def test_an_unknown_unit_is_refused_where_the_result_depends_on_it():
    plain = replace(BASIS, unit=None)
    assert "share one" in deconvolve(NOISY, plain, None).notes[0]
    for basis, protocol in [(BASIS, "standard"), (plain, "abis")]:
        with pytest.raises(InputError, match="`unit`"):
            deconvolve(NOISY, basis, None, protocol=protocol)


@pytest.mark.parametrize("method", ["rlm", "qp"])
def test_arrays_with_no_target_give_shares_and_say_so(method):
    result = deconvolve(40 * EXACT, unit="intensity", protocol="abis", method=method)
    np.testing.assert_allclose(result.proportions, TRUTH, atol=1e-9)
    assert not result.absolute
    assert "target quantiles" in result.notes[0]
    assert (result.fit["fit_flags"] == "platform").all()


def test_a_given_target_replaces_the_basis_own():
    basis, sample = replace(BASIS, unit="intensity", protocol="abis", target=(1.0, 2.0)), EXACT[["s0"]]
    result = deconvolve(sample**2, basis, "intensity", target=sample["s0"].iloc[:MARKERS].tolist())
    assert result.absolute
    np.testing.assert_allclose(result.proportions, TRUTH.loc[["s0"]], atol=1e-9)


@pytest.mark.parametrize(("protocol", "combined"), [("standard", 2), ("vallania", 2), ("abis", 3)])
def test_probes_are_combined_as_the_protocol_says(protocol, combined):
    probes, genes = pd.concat([NOISY, 3 * NOISY.iloc[:10]]), NOISY.copy()
    genes.iloc[:10] *= combined
    first, second = (deconvolve(v, unit="intensity", protocol=protocol, method="lm") for v in (probes, genes))
    assert_frame_equal(first.table(), second.table())


def test_renamed_genes_are_found():
    names = {f"G{i}": f"NEW{i}" for i in range(30)}
    result = deconvolve(NOISY.rename(index=names), gene_names=names, method="lm", permutations=0)
    assert_frame_equal(result.table(), deconvolve(NOISY, method="lm", permutations=0).table())


@pytest.mark.parametrize(("method", "protocol"), [("svr", "standard"), ("lm", "vallania"), ("pert", "standard")])
def test_unfittable_samples_are_empty_and_change_no_other(method, protocol):
    values = NOISY.assign(zero=0.0, flat=7.0, blank=np.nan, sparse=NOISY["s0"].iloc[:10])
    options = {"unit": "counts", "method": method, "protocol": protocol, "permutations": 5}
    table = deconvolve(values, **options).table()
    assert table["fit_flags"].iloc[20:].tolist() == ["constant", "constant", "too_few_markers", "too_few_markers"]
    assert table.iloc[20:, :-1].isna().all(axis=None)
    assert_frame_equal(table.iloc[:20], deconvolve(NOISY, **options).table(), atol=1e-8)


@pytest.mark.parametrize("protocol", ["standard", "vallania", "abis"])
def test_a_lone_zero_sample_is_flagged(protocol):
    result = deconvolve(NOISY[["s0"]] * 0, protocol=protocol)
    assert result.fit["fit_flags"].tolist() == ["constant"]
    assert result.proportions.isna().all(axis=None)


@pytest.mark.parametrize("method", REGRESSIONS)
def test_missing_values_are_fitted_on_the_rest(method):
    values, gone = NOISY.copy(), NOISY.index[:MARKERS:7]
    values.loc[gone, "s5"] = np.nan
    result = deconvolve(values, method=method)
    expected = deconvolve(NOISY.drop(index=gone), method=method).table()
    assert_frame_equal(result.table().loc[["s5"]].iloc[:, :-1], expected.loc[["s5"]].iloc[:, :-1])
    assert [name for name, found in flags_of(result).items() if "missing_values" in found] == ["s5"]


def test_a_type_with_few_markers_is_flagged():
    result = deconvolve(EXACT.drop(index=EXACT.index[20:38]))
    assert (result.fit["fit_flags"] == "few_markers:CD4").all()
    assert result.coverage.to_numpy().tolist() == [["B", 20, 20], ["CD4", 20, 2], ["CD8", 20, 20], ["NK", 20, 20]]
    assert "CD4" in result.notes[-1]


def test_recorded_markers_come_before_the_highest_type():
    markers = pd.DataFrame({"gene": ["G0", "G1", "absent"], "cell_type": ["NK", "a lineage", "B"]})
    assert deconvolve(NOISY, replace(BASIS, markers=markers)).coverage["markers"].tolist() == [19, 20, 20, 21]


def test_only_noise_is_a_poor_fit():
    result = deconvolve(NOISY)
    assert result.fit.loc["s3", "fit_flags"] == "poor_fit"
    assert result.fit.loc["s3", "fit_p"] > 0.05
    assert (result.fit["fit_flags"].drop("s3") == "").all()
    assert (result.fit["fit_p"].drop("s3") == 1 / 101).all()


def test_a_poor_fit_is_judged_by_ranks_with_ties_averaged():
    generator, x = np.random.default_rng(5), BASIS.values.to_numpy()
    proportions = generator.dirichlet(np.ones(4), 200)
    mixtures = pd.DataFrame(proportions @ x.T)
    y = np.floor(mixtures * generator.lognormal(0, 2, mixtures.shape) / 300)
    r, spearman = (y.corrwith(mixtures, axis=1, method=kind).to_numpy() for kind in ("pearson", "spearman"))
    poor = fit.is_poor(x, y.to_numpy(), proportions, r)
    assert 0 < poor.sum() < 200
    np.testing.assert_array_equal(poor, (r < 0.7) & (r + spearman < 0.6))


def test_implausible_absolute_fractions_are_flagged():
    fractions = pd.DataFrame([[0.5, 0.4, -0.1, 0.1], [9, 9, 9, 9], [0.5, 0.3, -0.01, 0.1]], ["a", "b", "c"], TYPES)
    result = deconvolve(PROFILES @ fractions.T, protocol="abis")
    np.testing.assert_allclose(result.proportions, fractions, atol=1e-9)
    assert result.fit["fit_flags"].tolist() == ["negative:CD8", "implausible_total", ""]


def test_collinear_types_are_flagged():
    basis = Basis(BASIS.values.assign(T=BASIS.values["CD4"] + BASIS.values["CD8"]), "tpm")
    found = flags_of(deconvolve(EXACT, basis))["s0"]
    assert found == {"inseparable:CD4", "inseparable:CD8", "inseparable:T"}


def test_a_solver_that_runs_out_of_steps_is_flagged(monkeypatch):
    monkeypatch.setattr("cellbasis.deconv.solvers.pert.MAX_SEARCH_STEPS", 2)
    result = deconvolve(NOISY, method="pert", permutations=0)
    assert result.fit["fit_flags"].str.contains("no_convergence").all()


def test_fit_statistics_follow_their_definitions():
    result = deconvolve(NOISY, permutations=0)
    x, y = BASIS.values, NOISY["s0"].iloc[:MARKERS]
    scaled = (x - x.stack().mean()) / x.stack().std() @ result.proportions.loc["s0"]
    assert result.fit.loc["s0", "fit_r"] == pytest.approx(y.corr(x @ result.proportions.loc["s0"]))
    assert result.fit.loc["s0", "fit_rmse"] == pytest.approx(((scaled - (y - y.mean()) / y.std()) ** 2).mean() ** 0.5)
    assert result.fit["fit_p"].isna().all()


@pytest.mark.parametrize("absolute", [False, True])
def test_skipping_hopeless_shuffles_leaves_p_as_it_was(absolute):
    x, y = BASIS.values.to_numpy(), np.random.default_rng(3).lognormal(0, 1, (10, MARKERS))
    fitted = []

    def refit(samples):
        fitted.append(len(samples))
        coefficients = np.linalg.lstsq(x, samples.T)[0].T
        return coefficients if absolute else shares(coefficients)

    observed = fit.correlations(x, y, refit(y))
    p = fit.p_values(x, y, observed, refit, absolute, Settings(permutations=120, seed=7))
    assert sum(fitted) < 0.8 * 120 * len(y)
    generator = np.random.default_rng(7)
    shuffles = [y[:, np.argsort(generator.permutation(MARKERS))] for _ in range(120)]
    reached = sum(fit.correlations(x, shuffled, refit(shuffled)) >= observed for shuffled in shuffles)
    np.testing.assert_array_equal(p, (reached + 1) / 121)


@pytest.mark.parametrize("method", ["nnls", "weighted"])
def test_p_is_about_uniform_on_noise_and_follows_the_seed(method):
    noise = pd.DataFrame(np.random.default_rng(4).lognormal(0, 1, (MARKERS, 300)), BASIS.values.index)
    first, second = (deconvolve(noise, method=method, seed=seed).fit["fit_p"] for seed in (1, 2))
    assert 0.04 < (first < 0.1).mean() < 0.16
    assert 0.4 < (first < 0.5).mean() < 0.6
    assert not first.equals(second)
    assert deconvolve(NOISY, method=method).fit["fit_p"].drop("s3").eq(1 / 101).all()


def test_a_model_gets_aligned_input_and_its_extras_come_back(monkeypatch):
    def solve(problem):
        assert problem.basis.layers["spread"].index.equals(problem.basis.values.index)
        coefficients = np.linalg.lstsq(problem.basis.values, problem.samples.T)[0].T
        rolled = coefficients @ problem.groups
        return Solution(coefficients, {"rich": rolled[:, 0] > 0.3}, (rolled - 0.1, rolled + 0.1), {"G1": 2.0}, ("hi",))

    monkeypatch.setattr(runner, "load_method", lambda _: Model(solve, adapts=True))
    groups = {"B": "B", "CD4": "T", "CD8": "T", "NK": "NK"}
    basis = replace(BASIS, layers={"spread": BASIS.values})
    result = deconvolve(EXACT.iloc[1:].assign(zero=0.0), basis, groups=groups)
    np.testing.assert_allclose(result.proportions["T"].iloc[:20], TRUTH["CD4"] + TRUTH["CD8"])
    np.testing.assert_allclose(result.intervals["low"] + 0.1, result.proportions.to_numpy().ravel())
    assert result.intervals.iloc[4, :2].tolist() == ["s1", "T"]
    assert ((result.fit["fit_flags"] == "rich") == (result.proportions["B"] > 0.3)).all()
    assert (result.gene_factors, result.notes[0]) == ({"G1": 2.0}, "hi")


def test_progress_reaches_its_total():
    seen = {}
    run(Expression(NOISY, "tpm"), BASIS, Settings(protocol="vallania"), progress=lambda t, *at: seen.update({t: at}))
    assert len(seen) == 3
    assert all(done == total for done, total in seen.values())


@pytest.mark.parametrize(("protocol", "unit"), [("standard", "tpm"), ("abis", "counts"), ("vallania", "counts")])
def test_the_table_is_never_copied_whole(monkeypatch, protocol, unit):
    values = pd.DataFrame(np.tile(EXACT.to_numpy(np.float32), 20), EXACT.index)
    options = {"unit": unit, "protocol": protocol, "method": "lm", "permutations": 0}
    expected = deconvolve(values.iloc[:, :20], **options).proportions
    monkeypatch.setattr(prepare, "BLOCK_CELLS", 100_000)
    tracemalloc.start()
    result = deconvolve(values, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.memory_usage().sum() / 2
    np.testing.assert_allclose(result.proportions.iloc[-20:], expected, atol=1e-9)


def test_the_runner_imports_no_slow_library():
    code = "import sys, cellbasis.deconv.runner; print({'numba', 'scipy', 'sklearn', 'statsmodels'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
