"""Whether two inputs hold the same samples. Names alone do not tell: every lab has an S1."""

from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256
from itertools import combinations

import numpy as np
from scipy.special import bdtrc

from cellbasis.analysis.qc.repeats import find_repeats
from cellbasis.analysis.studies.genes import linear_values, log2_values
from cellbasis.core.expression import Expression

SAME_PROFILE = 0.999
VARIABLE_GENES = 2000
MOST_COMPARED = 200
LUCK = 0.002


def repeated_samples(inputs: Mapping[str, Expression]) -> dict[tuple[str, str], tuple[str, str]]:
    """The original of each (input, sample) that repeats an earlier one, by accession or by values."""
    originals: dict[tuple[str, str], tuple[str, str]] = {}
    first: dict[bytes, tuple[str, str]] = {}
    for name, expression in inputs.items():
        order, values = expression.values.index.argsort(kind="stable"), expression.values.to_numpy()
        genes = "\n".join(expression.values.index[order]).encode()
        for place, sample in enumerate(expression.values.columns):
            original = first.setdefault(sha256(genes + values[order, place].tobytes()).digest(), (name, sample))
            if original != (name, sample):
                originals[name, sample] = original
    for (earlier, one), (later, other) in combinations(inputs.items(), 2):
        shared = other.values.columns.intersection(one.values.columns)
        if len(shared) and namesakes_agree(one, other):
            for sample in shared:
                originals.setdefault((later, sample), originals.get((earlier, sample), (earlier, sample)))
    unlabelled = {
        name: replace(data, samples=data.samples.drop(columns=["cell_type", "label"], errors="ignore"))
        for name, data in inputs.items()
    }
    for name, sample, *original, _ in find_repeats(unlabelled).itertuples(index=False):
        originals.setdefault((name, sample), (original[0], original[1]))
    for repeat in originals:
        for _ in inputs:  # an original may itself be a repeat
            originals[repeat] = originals.get(originals[repeat], originals[repeat])
    return originals


def namesakes_agree(one: Expression, other: Expression) -> bool:
    """Whether most samples that share a name are the same sample, perhaps in other units or on another platform.

    Either their values agree, or they are closest to their namesakes more often than luck allows.
    """
    samples = one.values.columns.intersection(other.values.columns)[:MOST_COMPARED]
    logs = [log2_values(linear_values(side, samples), None).dropna() for side in (one, other)]
    left, right = (side.to_numpy() for side in logs[0].align(logs[1], join="inner", axis=0))
    if len(left) < 3:
        return False
    alike = _correlations(left, right)
    if np.mean(np.diag(alike) >= alike.max(axis=1).clip(SAME_PROFILE)) >= 0.5:
        return True
    variable = np.argsort(-left.std(axis=1) * right.std(axis=1))[:VARIABLE_GENES]
    departures = [side[variable] - side[variable].mean(axis=1, keepdims=True) for side in (left, right)]
    matches = int((_correlations(*departures).argmax(axis=1) == np.arange(len(samples))).sum())
    return bool(2 * matches > len(samples) and bdtrc(matches - 1, len(samples), 1 / len(samples)) < LUCK)


def _correlations(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    centred = [side - side.mean(axis=0) for side in (left, right)]
    units = [side / np.linalg.norm(side, axis=0).clip(1e-12) for side in centred]
    return np.asarray(units[0].T @ units[1])
