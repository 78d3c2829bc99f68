"""Any log base, offset, unit and filter of a simulated transcriptome is read back, or refused: never misread."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from cellbasis.core.biology import HUMAN
from cellbasis.core.messages import InputError
from cellbasis.ingest.reading.evidence import Reference
from cellbasis.ingest.reading.expression import read_expression

_ALL = HUMAN.genes.lengths
_TYPICAL = pd.Series(Reference.builtin().levels).reindex(_ALL.index)
LEVELS = _TYPICAL[_TYPICAL.notna() | (np.arange(len(_TYPICAL)) % 8 == 0)]
LENGTHS = _ALL[LEVELS.index]


def simulated_counts(seed):
    rng = np.random.default_rng(seed)
    tpm = LEVELS.fillna(pd.Series(rng.lognormal(0, 3, len(LEVELS)).clip(max=2e4), LEVELS.index))
    rates = (tpm * LENGTHS).to_numpy()[:, None] * rng.lognormal(0, 0.4, (len(tpm), 2))
    return pd.DataFrame(rng.poisson(rates / rates.sum(axis=0) * 1e7).astype(float), tpm.index, ["a", "b"])


@settings(max_examples=16)
@given(
    st.integers(0, 1000),
    st.sampled_from(["counts", "cpm", "tpm"]),
    st.sampled_from([None, 2, np.e, 10]),
    st.sampled_from([1, 0.5, 0.01]),
    st.booleans(),
)
def test_values_and_unit_are_never_misread(seed, unit, base, offset, is_filtered):
    counts = simulated_counts(seed)
    linear = counts.div(LENGTHS, axis=0) if unit == "tpm" else counts
    if unit != "counts":
        linear = linear / linear.sum() * 1e6
    if is_filtered:
        linear = linear[counts.min(axis=1) > 10]
    try:
        expression = read_expression(np.round(np.log(linear + offset) / np.log(base), 5) if base else linear)
    except InputError:
        assert is_filtered and base in (np.e, 10)
        return
    np.testing.assert_allclose(expression.values, linear, rtol=1e-3, atol=1.01 if is_filtered else 1e-3)
    assert expression.unit == unit or (is_filtered and expression.unit is None)
