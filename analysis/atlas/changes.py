"""The genes of a bulk cohort that differ between groups of its samples."""

import numpy as np
import pandas as pd

from cellbasis.analysis.atlas.differential import LEAST_REPLICATES
from cellbasis.analysis.atlas.enrichment import gene_sets
from cellbasis.analysis.atlas.pool import LEAST_GENES, LEAST_TPM
from cellbasis.analysis.stats.limma import (
    DesignCells,
    fit_linear,
    log_per_million,
    moderated_tests,
    tmm_factors,
    voom_weights,
)
from cellbasis.core.errors import InputError, listing
from cellbasis.core.expression import Expression
from cellbasis.core.messages import Message, Option

MAX_Q = 0.05


def changed_genes(
    expression: Expression, group: str, baseline: str | None = None, paired_by: str | None = None
) -> pd.DataFrame:
    """`gene`, `comparison`, `log2_fold_change` and `q`, for each value of the sample column `group` against `baseline`.

    Sequencing goes through limma-voom on TPM_TMM, and arrays through limma on log2 intensities.

    Args:
        baseline: By default, the first value in sorted order.
        paired_by: A column, such as the donor, each value of which gets its own offset.
    """
    columns = [group] if paired_by is None else [group, paired_by]
    if missing := [name for name in columns if name not in expression.samples]:
        present = listing(expression.samples.columns, 12) or Message("none; give a sheet with ", Option("samples"))
        raise InputError(f"The cohort's samples have no column {listing(missing)}. Their columns: ", present, ".")
    if paired_by == group:
        raise InputError(Option("paired_by"), " must name another column than ", Option("group"), ".")
    samples = expression.samples[columns].replace("", None).dropna().astype(str)
    sizes = samples[group].value_counts().sort_index()
    if len(sizes) < 2 or sizes.min() < LEAST_REPLICATES:
        counted = listing(f"{name} ({size})" for name, size in sizes.sort_values().items())
        raise InputError(
            f"Too few replicates: {group} needs two or more values with at least {LEAST_REPLICATES} samples each, "
            f"and has {counted or 'none'}. Blank it in the sheet for the samples to leave out."
        )
    baseline = sizes.index[0] if baseline is None else baseline
    if baseline not in sizes:
        raise InputError(f"No sample has {baseline!r} as its {group}. The values are {listing(sizes.index, 12)}.")

    values = expression.select(samples.index).by_gene().tpm().dropna().astype(float)
    on_arrays = expression.unit == "intensity"
    values = values[(values >= LEAST_TPM).sum(axis=1) >= sizes.min()]
    if len(values) < LEAST_GENES:
        raise InputError(f"Only {len(values)} genes are expressed in the cohort. Give the table of all genes.")
    logs = (
        np.log2(values.clip(lower=1).to_numpy())
        if on_arrays
        else log_per_million((values / tmm_factors(values, 1e6)).to_numpy())
    )
    block = np.zeros(len(samples), int) if paired_by is None else pd.factorize(samples[paired_by])[0]
    cells = DesignCells.of(logs, sizes.index.get_indexer(samples[group]), block)
    if len(set(cells.components())) > 1 or not fit_linear(cells.rows(slice(1))).df.all():
        raise InputError(
            f"Too few values of {paired_by} have samples in several groups. Leave out ", Option("paired_by"), "."
        )

    others = sizes.index.drop(baseline)
    contrasts = np.array([[(name == other) - (name == baseline) for other in others] for name in sizes.index], float)
    tests = moderated_tests(fit_linear(cells, None if on_arrays else voom_weights(cells)), contrasts)
    return pd.DataFrame(
        {
            "gene": np.tile(values.index, len(others)),
            "comparison": np.repeat([f"{other} against {baseline}" for other in others], len(values)),
            "log2_fold_change": tests.log2_fold_change.T.ravel(),
            "q": tests.q.T.ravel(),
        }
    )


def changed_sets(changed: pd.DataFrame) -> dict[str, list[str]]:
    """Rows of `changed_genes`, as the raised and the lowered genes of each comparison."""
    direction = (changed["log2_fold_change"] > 0).map({True: "up in ", False: "down in "}).astype(str)
    return gene_sets(changed.assign(list=direction + changed["comparison"]), "list")
