"""Carrying a matrix in TPM over to an array platform, as Monaco et al. (2019) made ABIS-Microarray."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError, Option

MIN_R = 0.7
FEWEST_SAMPLES = 4
FEWEST_GENES = 20


def cross_platform_ratios(arrays: pd.DataFrame, tpm: pd.DataFrame) -> tuple[pd.Series, pd.Index]:
    """Each sample's upper quartile on the array over that in RNA-seq, among the genes with r > 0.7 between the two."""
    samples = arrays.columns.intersection(tpm.columns)
    if len(samples) < FEWEST_SAMPLES:
        raise InputError(
            f"The array and RNA-seq tables share {len(samples)} sample names, and scaling takes {FEWEST_SAMPLES}. "
            "Give the same samples the same names in both."
        )
    arrays, tpm = arrays[samples].dropna().align(tpm[samples].dropna(), join="inner", axis=0)
    x, y = (side.sub(side.mean(axis=1), axis=0) for side in (arrays, tpm))
    genes = x.index[(x * y).sum(axis=1) > MIN_R * np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))]
    ratios = arrays.loc[genes].quantile(0.75) / tpm.loc[genes].quantile(0.75)
    if len(genes) < FEWEST_GENES or not (np.isfinite(ratios) & (ratios > 0)).all():
        raise InputError(
            f"Only {len(genes)} genes have r > {MIN_R} between the array and RNA-seq tables, too few of them expressed "
            "to scale by. Check that the tables are of the same samples."
        )
    return ratios, genes


def for_arrays(basis: Basis, arrays: Expression, matched: Expression | None) -> tuple[Basis, str]:
    """The matrix on the array's genes, with the cohort's mean quantiles over them as its target, and a note on how.

    With no matched RNA-seq, the upper quartiles are brought to that of the matrix's mean profile. That sets only a
    common scale, which fitted factors then correct.
    """
    if arrays.unit != "intensity":
        raise InputError(
            "The microarray variant needs a cohort of array intensities. Check ",
            Option("cohort"),
            " and ",
            Option("unit"),
            ".",
        )
    if matched is not None and matched.unit == "intensity":
        raise InputError("The matched cohort must be RNA-seq, but its values are array intensities.")
    if basis.method == "weighted":
        raise InputError(
            "A weighted matrix already serves arrays. Calibrate it without ",
            Option("microarray"),
            " and ",
            Option("matched"),
            ".",
        )
    values = arrays.by_gene("max").values.dropna(axis=1, how="all")
    genes = basis.values.index.intersection(values.dropna().index, sort=False)
    if len(genes) < len(basis.values) / 3:
        raise InputError(
            f"The array holds only {len(genes)} of the matrix's {len(basis.values)} genes. Give its whole table."
        )
    if matched is None:
        ratios = values.loc[genes].quantile(0.75) / basis.values.loc[genes].mean(axis=1).quantile(0.75)
        how = "the matrix's own upper quartile, for want of matched RNA-seq"
    else:
        ratios, agreeing = cross_platform_ratios(values, matched.by_gene().tpm())
        how = f"matched RNA-seq, over {len(agreeing):,} genes with r > {MIN_R}"
    ratios = ratios[ratios > 0]
    target = np.sort((values.loc[genes, ratios.index] / ratios).to_numpy(dtype=float), axis=0).mean(axis=1)
    child = replace(
        basis,
        values=basis.values.loc[genes],
        markers=None if basis.markers is None else basis.markers[basis.markers["gene"].isin(genes)],
        unit="intensity",
        protocol="abis",
        method=basis.method if basis.protocol == "abis" else None,
        target=tuple(target.tolist()),
    )
    return child, f"Kept the {len(genes):,} genes on the array. Target quantiles were scaled to {how}."
