"""Genes that differ, by limma-voom: a cell type against the other sorted samples, or between a bulk cohort's groups.

The ABIS builder shares the first.
"""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import pandas as pd

from cellbasis.analysis.atlas.pool import LEAST_GENES, LEAST_TPM, Pool, dataset_offsets
from cellbasis.analysis.stats import limma
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError, Message, Note, Option, listing
from cellbasis.core.records import Findings

Scale = Literal["tpm", "tpm_tmm"]
LEAST_REPLICATES = 2
SHOWN_PER_TYPE = 5
MAX_Q = 0.05
"""Of a cohort's changed genes."""


def against_the_rest(pool: Pool, *, nested: bool = False) -> tuple[pd.DataFrame, list[Note]]:
    """`gene`, `cell_type`, `log2_fold_change`, `t`, `p` and `q`, strongest first within each group, and notes.

    The model has a mean for each group and an offset for each dataset. Mixtures join the fit, but no contrast.

    Args:
        nested: Whether a group may contain another, as CD4 T cells do Tregs. Neither is then the other's rival.
    """
    names = pool.groups
    sizes = pool.samples["group"].value_counts()[names]
    _require_replicates(sizes)
    mixtures = pd.factorize(pool.samples["cell_type"].where(pool.samples["group"].isna()))[0]
    group = np.where(mixtures < 0, pd.Index(names).get_indexer(pool.samples["group"]), len(names) + mixtures)
    block, datasets = pd.factorize(pool.samples["dataset"])

    logs = limma.log_per_million(pool.tpm)
    measured = limma.DesignCells.of(logs, group, block)
    offsets = dataset_offsets(logs, pool.samples, pool.tree).reindex(range(len(logs)), columns=datasets, fill_value=0.0)
    shifts = offsets.to_numpy()[:, measured.block]
    cells = replace(measured, mean=measured.mean - shifts).linked()
    genes = _testable(cells, len(names))
    cells = cells.rows(genes)

    contrasts = np.zeros((group.max() + 1, len(names)))
    contrasts[: len(names)] = _contrasts(sizes, pool, nested)
    tests = limma.moderated_tests(cells, limma.voom_weights(cells, shifts[genes]), contrasts)
    order = np.lexsort((-np.abs(tests.t), tests.q))
    table = {"gene": pool.genes[genes].take(order.ravel()), "cell_type": pd.Index(names).repeat(genes.sum())}
    numbers = {"log2_fold_change": tests.estimate, "t": tests.t, "p": tests.p, "q": tests.q}
    table |= {name: np.take_along_axis(values, order, 1).ravel() for name, values in numbers.items()}

    notes = []
    if not genes.all():
        text = "{count:,} genes were not measured in every cell type, and were not tested."
        notes.append(Note("untested_genes", text, count=(~genes).sum()))
    if len(set(measured.components())) > 1:
        text = "Some datasets share no cell type with the others, so markers may partly reflect the study."
        notes.append(Note("unlinked", text))
    return pd.DataFrame(table), notes


def passing(tests: pd.DataFrame, min_log2_fold_change: float, max_q: float) -> pd.DataFrame:
    """The rows that make a gene a marker."""
    if not (min_log2_fold_change >= 0 and 0 < max_q <= 1):
        raise InputError("The least log2 fold change must be 0 or more, and the highest q above 0 and at most 1.")
    return tests[(tests["log2_fold_change"] > min_log2_fold_change) & (tests["q"] < max_q)].reset_index(drop=True)


def _require_replicates(sizes: pd.Series) -> None:
    if len(sizes) < 2:
        raise InputError(
            f"Markers need two sorted cell types to compare, and these samples hold: {listing(sizes.index)}."
        )
    if len(single := sizes.index[sizes < LEAST_REPLICATES]):
        raise InputError(
            f"Too few replicates: limma-voom needs at least {LEAST_REPLICATES} samples of each cell type, and there is "
            f"only one of {listing(single)}. Add replicates, or name the types to use (or broader ones) with ",
            Option("cell_types"),
            ". A table of means per type has no replicates.",
        )


def _testable(cells: limma.DesignCells, compared: int) -> np.ndarray:
    counts = [cells.count[:, cells.group == group].sum(axis=1) for group in range(compared)]
    genes = (np.min(counts, axis=0) > 0) & cells.estimable()
    if genes.any():
        genes[genes] = limma.fit_linear(cells.rows(genes)).df > 0
    if genes.sum() < LEAST_GENES:
        raise InputError(
            f"Only {genes.sum()} genes were measured in every cell type, with replicates within a dataset. "
            "Add replicates, or choose datasets that share more genes with ",
            Option("datasets"),
            ".",
        )
    return np.asarray(genes)


def _contrasts(sizes: pd.Series, pool: Pool, nested: bool) -> np.ndarray:
    """A column per group: itself, less the mean of its rivals' samples."""
    rivals = ~np.eye(len(sizes), dtype=bool)
    if nested:
        covers = np.array([[pool.tree.covers(broad, narrow) for narrow in sizes.index] for broad in sizes.index])
        rivals &= ~(covers | covers.T)
    if len(alone := sizes.index[~rivals.any(axis=0)]):
        raise InputError(
            f"{listing(alone)} overlaps every other cell type here, so it has none to be compared with. "
            "Name the types to use with ",
            Option("cell_types"),
            ".",
        )
    weights = rivals * sizes.to_numpy()[:, None]
    return np.asarray(np.eye(len(sizes)) - weights / weights.sum(axis=0))


def find_markers(
    pool: Pool, *, scale: Scale = "tpm", min_log2_fold_change: float = 2.0, max_q: float = 0.05
) -> Findings:
    """Each type's markers on `scale`, strongest first, and how many it has on TPM, on TPM_TMM and on both."""
    if scale not in get_args(Scale):
        raise InputError(f"There is no scale {scale!r}. Choose from {listing(get_args(Scale))}.")
    found = {}
    for name in get_args(Scale):
        tests, notes = against_the_rest(pool if name == "tpm" else pool.tmm_scaled(), nested=True)
        found[name] = passing(tests, min_log2_fold_change, max_q)[["gene", "cell_type", "log2_fold_change", "q"]]
    table = found[scale]
    found["both"] = found["tpm"].merge(found["tpm_tmm"], on=["gene", "cell_type"])
    counts = {"samples": pool.samples["group"].value_counts()}
    counts |= {f"markers_{name}": rows["cell_type"].value_counts() for name, rows in found.items()}
    summary = pd.DataFrame(counts).reindex(pool.groups).fillna(0).astype(int).rename_axis("cell_type")
    if len(bare := summary.index[summary[f"markers_{scale}"] == 0]):
        text = "No gene marks {types:10}. Try a broader {cure}."
        notes.append(Note("unmarked", text, types=bare, cure=Option("level")))
    shown = table.groupby("cell_type").head(SHOWN_PER_TYPE)["gene"].unique()
    tables = {
        "markers": table,
        "cell_types": summary.reset_index(),
        "top_markers": pool.mean_logs().loc[shown].reset_index(),
    }
    return Findings("atlas-markers", tables, (*pool.notes, *notes))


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
    values = values[(values >= LEAST_TPM).sum(axis=1) >= sizes.min()]
    if len(values) < LEAST_GENES:
        raise InputError(f"Only {len(values)} genes are expressed in the cohort. Give the table of all genes.")
    if on_arrays := expression.unit == "intensity":
        logs = np.log2(values.clip(lower=1).to_numpy())
    else:
        logs = limma.log_per_million((values / limma.tmm_factors(values, limma.LIBRARY_SIZE)).to_numpy())
    block = np.zeros(len(samples), int) if paired_by is None else pd.factorize(samples[paired_by])[0]
    cells = limma.DesignCells.of(logs, sizes.index.get_indexer(samples[group]), block)
    if len(set(cells.components())) > 1 or not limma.fit_linear(cells.rows(slice(1))).df.all():
        raise InputError(
            f"Too few values of {paired_by} have samples in several groups. Leave out ", Option("paired_by"), "."
        )

    others = sizes.index.drop(baseline)
    contrasts = np.array([[(name == other) - (name == baseline) for other in others] for name in sizes.index], float)
    tests = limma.moderated_tests(cells, None if on_arrays else limma.voom_weights(cells), contrasts)
    rows = pd.MultiIndex.from_product([others + f" against {baseline}", values.index], names=["comparison", "gene"])
    table = pd.DataFrame({"log2_fold_change": tests.estimate.ravel(), "q": tests.q.ravel()}, rows)
    return table.swaplevel().reset_index()
