"""Whether values are logarithms, and to which base: inferred, or checked against what was declared."""

from dataclasses import replace

import numpy as np

from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Message, Option
from cellbasis.core.options import Log
from cellbasis.ingest.reading.evidence import Evidence
from cellbasis.ingest.reading.logarithms import BASES, LARGEST_VALUE, LEAST_LINEAR_POWER, fitted_base, proven_base
from cellbasis.ingest.text.numeric_table import Matrix

LOG_NAMES: dict[Log, str] = {"none": "linear", "2": "log2", "e": "natural log", "10": "log10"}
LOG_CEILING = 25
"""Real log2 values stay below this."""
LOG_TAIL, LINEAR_TAIL = 3.5, 10
"""`Evidence.tail` below the first is surely that of logs, and above the second that of linear values."""
LARGEST_ROOT = 1500
"""Square roots of expression stay below this, and an array, whose range is also narrow, does not."""


def settle_scale(matrix: Matrix, ids: list[str], evidence: Evidence, declared: Log | None) -> Log:
    log = declared or "none"
    if evidence.present.size:
        _require_abundances(matrix.name, evidence, declared)
        log = declared or _infer(matrix, evidence)
    if log != "none":
        _require_logs(matrix, ids, evidence, log)
    elif evidence.present.size:
        _require_linear(matrix, evidence)
        if declared is None:
            _require_full_range(matrix.name, evidence)
    return log


def looks_logged(evidence: Evidence) -> bool:
    """Whether the values have the range and the short tail of logarithms."""
    return (
        not evidence.whole and evidence.quantile(0.99) < LOG_CEILING and evidence.tail < LOG_TAIL and evidence.top > 2
    )


def _require_abundances(name: str, evidence: Evidence, declared: Log | None) -> None:
    """Refuse values that are centred on zero: they have lost how much of each gene there is."""
    values = evidence.values
    if evidence.share_below(0) < 0.2 or proven_base(evidence):
        return
    low, middle, high = np.quantile(evidence.present, [0.25, 0.5, 0.75]) * np.log2(BASES.get(declared or "2", 2))
    narrow = high - low < 2.5 and abs(middle) < 0.75
    filled = np.nan_to_num(values)
    genes_alike = values.shape[1] >= 3 and filled.mean(axis=1).var() < 0.4 * filled.var()
    standardised = np.allclose(filled.mean(axis=0), 0, atol=0.05) and np.allclose(filled.std(axis=0), 1, atol=0.05)
    if narrow or genes_alike or standardised:
        raise InputError(
            f"The values in {name} are centred on zero, like z-scores or two-channel ratios, which no longer say how "
            "much of each gene there is. Give the expression values from before that step."
        )


def _infer(matrix: Matrix, evidence: Evidence) -> Log:
    if evidence.whole or not evidence.quantile(0.99) < LOG_CEILING or evidence.tail >= LINEAR_TAIL:
        return "none"
    high = evidence.positive[evidence.positive > LOG_CEILING]
    # A linear tail thins out gradually, whereas stray values among logarithms stand apart.
    if len(high) > max(3, 0.001 * len(evidence.positive)) and evidence.tail >= LOG_TAIL:
        return "none"
    if len(high) and not looks_logged(evidence) and (high[0] < 2 * LOG_CEILING or evidence.tail > 6):
        return "none"
    if proven := proven_base(evidence):
        return proven[0]
    if log := fitted_base(evidence):
        return log
    raise InputError(
        f"The values in {matrix.name} reach only about {evidence.top:.3g}, so they may be logarithms, but nothing "
        "shows the base. Give it with ",
        Option("log"),
        ": 2, e or 10, or none if they are linear.",
    )


def _require_linear(matrix: Matrix, evidence: Evidence) -> None:
    if not evidence.real or len(evidence.values) < 100:
        return
    if looks_logged(evidence):
        raise InputError(
            f"The values in {matrix.name} reach only about {evidence.top:.3g} and look like logarithms, not linear "
            "values. Give their base with ",
            Option("log"),
            ": 2, e or 10.",
        )
    peaks = np.fmax.reduce(matrix.values, axis=0)
    logged = []
    for column in np.flatnonzero((peaks < LOG_CEILING) & (peaks > 2)):
        sample = replace(evidence, values=matrix.values[:, [column]].astype(float))
        if len(np.unique(sample.positive)) > 50 and looks_logged(sample):
            logged.append(matrix.columns[column])
    if logged and np.nanmax(peaks) > 10 * LOG_CEILING:
        raise InputError(
            f"In {matrix.name}, {listing(logged)} look like logarithms while other samples are linear. Put all on one "
            "scale."
        )


def _require_full_range(name: str, evidence: Evidence) -> None:
    """Square roots, and values scaled gene by gene, look linear in every other way."""
    is_proven = evidence.whole or np.allclose(evidence.totals, 1e6, rtol=0.02)
    if not is_proven and evidence.top < LARGEST_ROOT and evidence.fit.power < LEAST_LINEAR_POWER:
        raise InputError(
            f"In {name}, high and low genes differ far less than in expression, as if the values were square roots or "
            "scaled gene by gene. Give the values from before that step. If they are linear, give ",
            Option("log", "none"),
            ".",
        )


def _require_logs(matrix: Matrix, ids: list[str], evidence: Evidence, log: Log) -> None:
    name, scale = matrix.name, LOG_NAMES[log]
    limit = np.log(LARGEST_VALUE) / np.log(BASES[log])
    peaks = np.fmax.reduce(matrix.values, axis=0)
    if (peaks > limit).any():
        column = int(np.nanargmax(peaks))
        row = int(np.nanargmax(matrix.values[:, column]))
        stray = evidence.quantile(0.98) < 0.7 * limit
        cure = "Correct that value." if stray else Message("Linear values take ", Option("log", "none"), ".")
        raise InputError(
            f"In {name}, {ids[row]} is {peaks[column]:.6g} in {matrix.columns[column]}, too large for {scale} values. ",
            cure,
        )
    if not evidence.is_broad or not evidence.present.size:
        return
    proven, _ = proven_base(evidence) or (log, 0)
    if proven != log:
        raise InputError(
            f"The values in {name} are {LOG_NAMES[proven]}, not {scale}. Give ", Option("log", proven), "."
        )
    if BASES[log] ** evidence.top < 100 or evidence.tail > 3 * LINEAR_TAIL:
        raise InputError(
            f"As {scale} values, those in {name} would span far less than expression does, or be far more skewed. "
            "They may be log10, or linear. Check ",
            Option("log"),
            ".",
        )
