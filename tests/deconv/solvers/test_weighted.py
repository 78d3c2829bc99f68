"""The weighted method, on simulated mixtures of the built-in matrix's columns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls

from cellbasis.api.inputs import as_basis
from cellbasis.core.basis import Basis
from cellbasis.core.biology import HUMAN
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.messages import of_kind
from cellbasis.core.results import Settings
from cellbasis.deconv.runner import run
from cellbasis.deconv.solvers.linalg import bounded_step
from cellbasis.deconv.solvers.weighted import fitting, layers

BLOOD = as_basis("blood", None).basis
BARE = Basis(BLOOD.values.iloc[::4], "tpm")
BROAD = CellTypeTree.builtin().groups(BLOOD.values.columns, BLOOD.cell_types, "broad")
LENGTHS = HUMAN.genes.lengths.reindex(BLOOD.values.index).fillna(4000) / 4000
FEW = settings(max_examples=6)


def mixtures(basis=BLOOD, count=10, *, noise=0.0, platform=0.0, seed=0):
    """Genes × samples, and the true shares. `noise` and `platform` are SDs of natural logs."""
    rng = np.random.default_rng(seed)
    shares = pd.DataFrame(rng.dirichlet(np.full(basis.values.shape[1], 0.7), count), columns=basis.values.columns)
    shares.index = [f"s{number:02}" for number in range(count)]
    values = basis.values @ shares.T
    return values * np.exp(rng.normal(0, noise, values.shape) + rng.normal(0, platform, (len(values), 1))), shares


def fitted(values, basis=BLOOD, unit="tpm", threads=1, **options):
    return run(Expression(values, unit), basis, Settings("weighted", permutations=0, **options), threads=threads)


def error(result, shares):
    return np.abs(result.proportions.to_numpy() - shares.to_numpy()).max()


@given(st.integers(0, 10_000))
def test_bounded_steps_end_where_scipy_does(seed):
    rng = np.random.default_rng(seed)
    design, target, now = rng.normal(size=(12, 6)), rng.normal(size=12), rng.random(6) * (rng.random(6) < 0.6)
    for _ in range(12):
        now += bounded_step((design.T @ design)[None], (design.T @ (target - design @ now))[None], now[None], 6)[0]
    assert now == pytest.approx(nnls(design, target)[0], abs=1e-8)


@pytest.mark.parametrize("basis", [BLOOD, BARE, Basis(BARE.values + 50, "intensity")], ids=["blood", "bare", "array"])
@pytest.mark.parametrize("scale", [1e-3, 1e4])
def test_noise_free_mixtures_and_pure_cells_are_recovered(basis, scale):
    values, shares = mixtures(basis)
    result = fitted(values * scale, basis, basis.unit)
    assert error(result, shares) < 1e-6
    assert not any(result.fit["fit_flags"])
    assert error(fitted(basis.values * scale, basis, basis.unit), pd.DataFrame(np.eye(shares.shape[1]))) < 1e-5


def test_an_arrays_background_is_estimated_from_the_sample():
    values, shares = mixtures()
    assert error(fitted(values + 200, unit="intensity"), shares) < 1e-6


def test_wild_genes_hardly_matter():
    values, shares = mixtures(noise=0.1)
    clean = error(fitted(values), shares)
    values.iloc[::40] *= 1000
    values.iloc[1::40] = 0
    assert error(fitted(values), shares) < clean + 0.015


def test_missing_values_are_left_out_for_that_sample_alone():
    values, _ = mixtures(noise=0.3)
    gaps = values.copy()
    gaps.iloc[::3, 0] = np.nan
    result = fitted(gaps).proportions
    assert np.allclose(result.iloc[0], fitted(gaps.dropna()).proportions.iloc[0], atol=1e-4)
    assert result.iloc[1:].equals(fitted(values).proportions.iloc[1:])


def test_a_gene_is_trusted_as_far_as_the_reference_allows():
    values, shares = mixtures(BARE, noise=0.05)
    fickle = np.arange(len(values)) % 2 == 0
    values[fickle] *= np.exp(np.random.default_rng(1).normal(0, 1.5, (fickle.sum(), 1)))
    by_gene = pd.DataFrame({"sequencing_sd": np.where(fickle, 1.5, 0.05)}, values.index)
    informed = replace(BARE, layers={layers.GENES: by_gene, layers.TYPE_SD: 0.05 * BARE.values})
    assert error(fitted(values, informed), shares) < 0.6 * error(fitted(values, BARE), shares)


def test_a_known_kind_of_platform_shift_is_taken_out():
    values, shares = mixtures(noise=0.05)
    values = values.mul(np.exp(0.4 * BLOOD.layers[layers.AXES].iloc[:, 1]), axis=0)
    unaware = replace(BLOOD, layers={name: layer for name, layer in BLOOD.layers.items() if name != layers.AXES})
    assert error(fitted(values), shares) < 0.5 * error(fitted(values, unaware), shares)


@pytest.mark.parametrize("adapt", [False, True])
def test_threads_change_nothing(adapt):
    values, _ = mixtures(BLOOD, 52, noise=0.3, platform=0.5)
    one, three = (fitted(values, BLOOD, threads=threads, adapt=adapt) for threads in (1, 3))
    assert one.proportions.equals(three.proportions)
    assert one.intervals.equals(three.intervals)


def test_a_sample_depends_on_no_other():
    values, _ = mixtures(noise=0.3, platform=0.5)
    together, alone = fitted(values), fitted(values.iloc[:, [4]])
    assert alone.proportions.equals(together.proportions.iloc[[4]])
    assert np.array_equal(alone.intervals["low"], together.intervals.query("sample == 's04'")["low"])


def near_usual(count, *, platform, seed=0):
    """Samples whose subsets are near their usual shares, on one platform, and their true shares."""
    rng = np.random.default_rng(seed)
    usual = CellTypeTree.builtin().usual_mixture(BLOOD.values.columns)
    shares = pd.DataFrame(rng.dirichlet(usual, count), [f"s{n:02}" for n in range(count)], BLOOD.values.columns)
    values = BLOOD.values @ shares.T
    return values * np.exp(rng.normal(0, 0.2, values.shape) + rng.normal(0, platform, (len(values), 1))), shares


def of_parent(shares):
    return shares / shares.T.groupby(BROAD).transform("sum").T


def without_usual_shares(basis=BLOOD, times=0.0):
    return replace(basis, layers=basis.layers | {layers.USUAL_SHARES: times * basis.layers[layers.USUAL_SHARES]})


@FEW
@given(st.integers(0, 1000), st.floats(0.3, 0.9))
def test_a_prior_sets_a_level_and_never_the_order_of_samples(seed, times):
    values, _ = near_usual(8, platform=0.8, seed=seed)
    values *= np.geomspace(1, 30, 8)
    values += np.outer(BLOOD.values["neutrophil"], np.geomspace(0.01, 30, 8))
    one, other = (fitted(values, basis).proportions for basis in (BLOOD, without_usual_shares(times=times)))
    assert not np.allclose(one["CD16 monocyte"], other["CD16 monocyte"], atol=1e-5)
    assert of_parent(one)["CD16 monocyte"].rank().equals(of_parent(other)["CD16 monocyte"].rank())
    assert one["basophil"].corr(other["basophil"], method="spearman") > 0.97


def test_usual_shares_are_on_record_with_the_types_that_have_them():
    values, _ = mixtures(count=1, noise=0.3)
    (note,) = of_kind(fitted(values).notes, "usual_shares")
    assert "MAIT cell" in note.fields["types"] and "NK cell" not in note.fields["types"]
    assert not of_kind(fitted(values, without_usual_shares()).notes, "usual_shares")


def test_adapting_sets_the_level_of_subsets_and_serves_a_later_sample():
    values, shares = near_usual(12, platform=1.0)
    adapted, plain = fitted(values, adapt=True), fitted(values)
    planted = np.log(values / (BLOOD.values @ shares.T)).mean(axis=1)
    assert adapted.adapted and np.log(pd.Series(adapted.gene_factors)).corr(planted) > 0.85
    before, after = ((of_parent(each.proportions) - of_parent(shares)).mean().abs().mean() for each in (plain, adapted))
    assert after < 0.8 * before
    assert broad_shift(adapted, plain) < 0.004
    later = fitted(values.iloc[:, [3]], gene_factors=adapted.gene_factors)
    assert later.proportions.equals(adapted.proportions.iloc[[3]])


def test_adapting_declines_below_eight_samples():
    values, _ = mixtures(count=8, noise=0.1, platform=0.5)
    assert fitted(values, adapt=True).gene_factors
    declined = fitted(values.iloc[:, :7], adapt=True)
    assert declined.proportions.equals(fitted(values.iloc[:, :7]).proportions)
    assert not declined.gene_factors
    assert any("at least 8 samples" in note for note in declined.notes)


def test_adapting_declines_for_a_matrix_with_no_subsets():
    values, _ = mixtures(BARE, 12, noise=0.2, platform=0.5)
    result = fitted(values, BARE, adapt=True)
    assert not result.adapted and of_kind(result.notes, "not_adapted")
    assert result.proportions.equals(fitted(values, BARE).proportions)


def test_a_sample_that_fits_nothing_gets_no_numbers_and_teaches_nothing():
    values, _ = mixtures(noise=0.2, platform=0.5)
    stranger = np.random.default_rng(0).permutation(values.iloc[:, 0].to_numpy())
    result = fitted(values.assign(z=stranger), adapt=True)
    assert result.proportions.isna().all(axis=1).tolist() == [False] * 10 + [True]
    assert result.gene_factors
    assert result.gene_factors == pytest.approx(fitted(values, adapt=True).gene_factors)


def broad_shift(first, second):
    return (first.proportions - second.proportions).T.groupby(BROAD).sum().abs().max(axis=None)


def with_length_bias(values, exponent):
    return values.mul(LENGTHS**exponent, axis=0)


def counted(values, reads, seed):
    rates = with_length_bias(values, 1)
    counts = np.random.default_rng(seed).poisson(rates / rates.sum() * reads)
    return pd.DataFrame(counts.astype(float), values.index, values.columns)


@FEW
@given(st.integers(0, 1000), st.floats(-0.7, 1.6), st.sampled_from(["tpm", "counts", "intensity", None]))
def test_neither_length_bias_nor_the_unit_moves_an_estimate(seed, exponent, unit):
    values, _ = mixtures(count=2, noise=0.3, platform=0.3, seed=seed)
    assert broad_shift(fitted(with_length_bias(values, exponent), unit=unit), fitted(values)) < 0.005


def test_modelling_a_filter_beats_ignoring_it(monkeypatch):
    values, _ = mixtures(count=1, seed=3)
    values = pd.concat([values.iloc[:, 0]] * 6, axis=1, keys=list("abcdef"))
    values *= np.random.default_rng(0).lognormal(0, 0.6, values.shape)
    whole, filtered = fitted(values), values.where(values > 8)
    modelled = broad_shift(fitted(filtered), whole)
    monkeypatch.setattr(fitting, "infer_filter", lambda fitted, _: (0 * fitted[:, :1], 0 * fitted))
    assert modelled < 0.7 * broad_shift(fitted(filtered), whole)


def test_genes_that_are_missing_at_random_are_not_taken_for_low():
    values, shares = mixtures(count=4)
    assert error(fitted(values.sample(frac=0.6, random_state=0)), shares) < 1e-6


@FEW
@given(st.integers(0, 1000), st.sampled_from([0, 1]))
def test_few_reads_widen_intervals_and_are_flagged(seed, divided):
    values, _ = mixtures(count=2, noise=0.3, platform=0.3, seed=seed)
    deep, shallow = (
        fitted(with_length_bias(counted(values, reads, seed), -divided), unit=None, groups=BROAD)
        for reads in (5e6, 5e3)
    )
    assert not deep.fit["fit_flags"].str.contains("few_reads").any()
    assert shallow.fit["fit_flags"].str.contains("few_reads").all()
    deep_width, shallow_width = ((each.intervals["high"] - each.intervals["low"]).mean() for each in (deep, shallow))
    assert shallow_width > 1.1 * deep_width


def test_rounded_tpm_is_not_taken_for_a_shallow_library():
    values = mixtures(count=2, noise=0.3)[0].mul(0.1).round()
    assert fitted(values, unit="umi").fit["fit_flags"].str.contains("few_reads").all()
    assert not fitted(values).fit["fit_flags"].str.contains("too_few_reads").any()


def test_near_twins_are_flagged_until_they_are_rolled_up():
    twin = BARE.values["NK cell"] * np.exp(np.random.default_rng(0).normal(0, 0.02, len(BARE.values)))
    basis = Basis(BARE.values.assign(twin=twin), "tpm")
    values, _ = mixtures(basis, noise=0.2)
    assert all(
        set(flags.split(";")) == {"inseparable:NK cell", "inseparable:twin"}
        for flags in fitted(values, basis).fit["fit_flags"]
    )
    assert set(fitted(values, basis, groups=BROAD | {"twin": "NK cell"}).fit["fit_flags"]) == {""}


def test_intervals_hold_the_estimate_and_widen_with_noise():
    def widths(noise):
        result = fitted(mixtures(noise=noise)[0], groups=BROAD)
        estimates, intervals = result.proportions.to_numpy().ravel(), result.intervals
        assert (
            np.diff([0 * estimates, intervals["low"], estimates, intervals["high"], 0 * estimates + 1], axis=0) >= 0
        ).all()
        return (intervals["high"] - intervals["low"]).mean()

    assert widths(0.8) > 1.1 * widths(0.1)


@pytest.mark.parametrize("basis", [BLOOD, BARE], ids=["blood", "bare"])
def test_degenerate_samples_finish_without_touching_the_others(basis):
    values, _ = mixtures(basis, 1, noise=0.3)
    good, rng = values.iloc[:, 0], np.random.default_rng(0)
    odd = {
        "one gene": good * (np.arange(len(good)) == 5),
        "huge": good * 1e30,
        "tiny": good * 1e-30,
        "one spike": good + 1e15 * (np.arange(len(good)) == 5),
        "mostly negative": good - good.quantile(0.9),
        "all negative": -good,
        "wild": good * rng.lognormal(0, 6, len(good)),
        "zeros and ones": good * 0 + (rng.random(len(good)) < 0.02),
    }
    result = fitted(values.assign(**odd), basis, "intensity").proportions
    assert result.iloc[:1].equals(fitted(values, basis, "intensity").proportions)
    assert np.allclose(result.loc[["huge", "tiny"]], result.iloc[0], atol=1e-3)
    assert np.allclose(result.dropna().sum(axis=1), 1)
