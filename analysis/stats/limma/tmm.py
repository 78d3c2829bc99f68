"""The trimmed mean of M-values (Robinson and Oshlack 2010, Genome Biol 11:R25)."""

import numpy as np
import pandas as pd

from cellbasis.core.errors import InputError, listing

RATIO_TRIM = 0.3
ABUNDANCE_TRIM = 0.05


def tmm_factors(values: pd.DataFrame, library_size: float | None = None) -> pd.Series:
    """Each sample's TMM factor, scaled to a geometric mean of 1. TPM_TMM is TPM divided by it.

    Against a reference sample r, log2 f = Σ w M / Σ w over the genes left after trimming 30% of
    M = log2((y / N) / (y_r / N_r)) and 5% of the mean log abundance from each end, with
    1 / w = (N − y) / (N y) + (N_r − y_r) / (N_r y_r).

    Args:
        values: Genes × samples, linear. NaN was not measured.
        library_size: N for every sample, such as 1e6 for some of the rows of a TPM table. By default, column sums.
    """
    table = values.to_numpy()
    expressed = (table > 0).any(axis=1)
    if (empty := ~(table > 0).any(axis=0)).any():
        raise InputError(f"The samples {listing(values.columns[empty])} express no gene. Leave them out.")

    def sample(place: int) -> np.ndarray:
        return np.asarray(table[expressed, place], dtype=float)

    places = range(table.shape[1])
    sizes = np.array([library_size or np.nansum(sample(place)) for place in places])
    quartiles = np.array([np.nanquantile(sample(place), 0.75) for place in places]) / sizes
    if np.median(quartiles) > 0:
        reference = int(np.abs(quartiles - quartiles.mean()).argmin())
    else:  # too sparse for quartiles to tell samples apart
        reference = int(np.argmax([np.nansum(np.sqrt(sample(place).clip(0))) for place in places]))
    base = sample(reference)
    logs = np.array([_log2_factor(sample(place), sizes[place], base, sizes[reference]) for place in places])
    return pd.Series(2 ** (logs - logs.mean()), index=values.columns, name="tmm")


def _log2_factor(sample: np.ndarray, size: float, base: np.ndarray, base_size: float) -> float:
    both = (sample > 0) & (base > 0)
    sample, base = sample[both], base[both]
    ratio = np.log2((sample / size) / (base / base_size))
    abundance = (np.log2(sample / size) + np.log2(base / base_size)) / 2
    variance = (size - sample) / size / sample + (base_size - base) / base_size / base
    kept = _untrimmed(ratio, RATIO_TRIM) & _untrimmed(abundance, ABUNDANCE_TRIM) & (variance > 0)
    return float(np.average(ratio[kept], weights=1 / variance[kept])) if kept.any() else 0.0


def _untrimmed(values: np.ndarray, trim: float) -> np.ndarray:
    ranks = pd.Series(values).rank().to_numpy()
    cut = int(len(values) * trim)
    return np.asarray((ranks >= cut + 1) & (ranks <= len(values) - cut))
