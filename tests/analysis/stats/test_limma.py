"""Each stage against limma and edgeR, whose results on simulated data are in tests/r/limma."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from atlas_support import from_r, r_datasets, reference
from cellbasis.analysis.atlas.differential import against_the_rest
from cellbasis.analysis.atlas.pool import pool_samples
from cellbasis.analysis.stats.limma import (
    DesignCells,
    fit_linear,
    log_per_million,
    tmm_factors,
    variance_prior,
    voom_weights,
)
from cellbasis.core.messages import InputError

CASES = ["tpm", "tpm_tmm", "two_datasets"]


def pool_for(case):
    pool = pool_samples(reference(**r_datasets()) if case == "two_datasets" else reference(first=r_datasets()["first"]))
    return pool.tmm_scaled() if case == "tpm_tmm" else pool


def test_tmm_matches_edger():
    tpm, expected = from_r("limma/tpm", index_col="gene"), from_r("limma/tmm", index_col="sample")
    assert_allclose(tmm_factors(tpm), expected["plain"], rtol=1e-12)
    first = expected["first_per_million"].dropna()
    assert_allclose(tmm_factors(tpm[first.index], 1e6), first, rtol=1e-12)
    row, column = np.indices(tpm.shape) + 1
    assert_allclose(tmm_factors(tpm * ((row % 7 == 0) | ((row + column) % 23 == 0))), expected["sparse"], rtol=1e-12)


@given(st.integers(0, 10_000))
def test_tmm_trims_tied_genes_by_their_mean_rank(seed):
    base, sample = np.random.default_rng(seed).integers(1, 4, (2, 20)).astype(float)
    ranks = pd.DataFrame({"m": sample / base, "a": sample * base}).rank()
    kept = ranks["m"].between(7, 14) & ranks["a"].between(2, 19)
    weights = 1 / (1 / sample + 1 / base - 2 / 64)
    expected = np.average(np.log2(sample / base)[kept], weights=weights[kept]) if kept.any() else 0
    factors = tmm_factors(pd.DataFrame({"base": base, "sample": sample}), 64)
    assert np.log2(factors["sample"] / factors["base"]) == pytest.approx(expected)


def test_tmm_refuses_an_empty_sample():
    with pytest.raises(InputError, match="s02 express no gene"):
        tmm_factors(from_r("limma/tpm", index_col="gene").assign(s02=0.0))


@pytest.mark.parametrize("case", CASES)
def test_voom_the_fit_and_the_prior_match_limma(case):
    pool, expected = pool_for(case), from_r(f"limma/{case}_fit", index_col="gene")
    expected = expected.loc[pool.genes]
    logs = log_per_million(pool.tpm)
    assert_allclose(logs[:, 0], expected["first_log"], atol=1e-10)

    group, block = (pd.factorize(pool.samples[column])[0] for column in ("cell_type", "dataset"))
    cells = DesignCells.of(logs, group, block)
    weights = voom_weights(cells)
    firsts = [
        pool.samples["sample"][(group == g) & (block == b)].iloc[0]
        for g, b in zip(cells.group, cells.block, strict=True)
    ]
    assert_allclose(weights, expected[firsts], rtol=1e-8)

    fit = fit_linear(cells, weights)
    assert_allclose(np.sqrt(fit.variance), expected["sigma"], rtol=1e-8)
    assert_allclose(variance_prior(fit.variance, fit.df), expected[["prior_df", "prior"]].iloc[0], rtol=1e-7)


@pytest.mark.parametrize("case", CASES)
def test_contrasts_and_their_tests_match_limma(case):
    found = against_the_rest(pool_for(case))[0].set_index(["gene", "cell_type"])
    expected = from_r(f"limma/{case}_tests", index_col=["gene", "cell_type"])
    assert len(found) == len(expected)
    found = found.loc[expected.index]
    assert_allclose(found["log2_fold_change"], expected["log2_fold_change"], atol=1e-8)
    assert_allclose(found["t"], expected["t"], atol=1e-7)
    assert_allclose(found["q"], expected["q"], rtol=1e-6)


def test_variances_no_wider_than_chance_share_one_value():
    assert variance_prior(np.linspace(0.9, 1.1, 50), np.full(50, 4.0)) == (np.inf, pytest.approx(1.0))


@given(st.integers(0, 10_000))
def test_the_fit_is_weighted_least_squares_whatever_is_missing(seed):
    generator = np.random.default_rng(seed)
    group, block = np.arange(24) % 3, generator.permutation(24) % 4
    values = np.where(generator.random(24) < 0.6, generator.normal(size=24), np.nan)
    values[:3] = 1.0
    cells, seen = DesignCells.of(values[None], group, block), np.isfinite(values)
    design = np.column_stack([np.eye(3)[group], np.eye(4)[block]])[seen]
    comparable = np.linalg.matrix_rank(design) == 3 + len(set(block[seen])) - 1
    assert cells.estimable()[0] == comparable
    if comparable:
        weights = generator.uniform(0.2, 5, (3, 4))
        root = np.sqrt(weights[group, block][seen])
        inverse = np.linalg.pinv(design * root[:, None])
        contrast = np.array([1, -0.5, -0.5, 0, 0, 0, 0]) @ inverse
        fit = fit_linear(cells, weights[cells.group, cells.block][None])
        found = np.ravel(fit.contrasts(np.array([[1], [-0.5], [-0.5]])))
        assert_allclose(found, [contrast @ (values[seen] * root), np.linalg.norm(contrast)], atol=1e-9)
        assert fit.df[0] == seen.sum() - np.linalg.matrix_rank(design)
