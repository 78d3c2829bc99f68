"""Would a result change under another matrix? The shift of each cell type, and what becomes of each finding."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from cellbasis.analysis.evaluation.matching import column_types, makes_up
from cellbasis.analysis.evaluation.matrix_diff import SIDES
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError
from cellbasis.core.expression import Expression
from cellbasis.core.progress import Progress
from cellbasis.core.records import Findings
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.deconv.preparation.binding import bind
from cellbasis.deconv.runner import run
from cellbasis.deconv.settings import completed

SIGNIFICANCE = 0.05


def rerun(
    expression: Expression, old: Basis, settings: Settings, new: Basis, tree: CellTypeTree, progress: Progress
) -> Deconvolution:
    """A run's input under another matrix. Its choices are kept, and its defaults become the new matrix's."""
    defaults = completed(Settings(), old)
    keeps_method = settings.method != defaults.method or settings.adapt
    settings = replace(
        settings,
        method=settings.method if keeps_method else None,
        protocol=settings.protocol if settings.protocol != defaults.protocol else None,
        permutations=0,
        gene_factors=settings.gene_factors if new.content_hash == old.content_hash else {},
    )
    return run(expression, new, bind(settings, new, expression, tree), progress=progress)


def contrast(
    results: tuple[Deconvolution, Deconvolution],
    cell_types: tuple[Mapping[str, str], Mapping[str, str]],
    tree: CellTypeTree,
    samples: pd.DataFrame,
    group: str | None,
) -> Findings:
    """`shifts` per cell type, `conclusions` if there is a `group`, and every pair of estimates in `samples`."""
    before, after = comparable(results[0].proportions, results[1].proportions, cell_types, tree)
    tables = {"shifts": shifts(before, after)}
    notes = [f"{side.capitalize()}: {_describe(result)}." for side, result in zip(SIDES, results, strict=True)]
    if results[0].settings.gene_factors and not results[1].settings.gene_factors:
        notes.append("The platform factors that the run reused belong to its own matrix, so only it has them.")
    if group:
        from cellbasis.analysis.studies.downstream import compare_groups

        tests = [
            compare_groups(side.dropna(axis=1, how="all"), samples.loc[side.index], group) for side in (before, after)
        ]
        tables["conclusions"] = both = conclusions(*tests)
        changed = both.loc[both["changed"], ["cell_type", "conclusion"]].itertuples(index=False)
        said = ", ".join(f"{name} ({what})" for name, what in changed)
        notes.append(
            f"At q < {SIGNIFICANCE}, " + (f"these conclusions change: {said}." if said else "no conclusion changes.")
        )
    pairs = pd.DataFrame({"before": before.stack(), "after": after.stack()}).rename_axis(["sample", "cell_type"])
    return Findings("impact", tables | {"samples": pairs.reset_index()}, tuple(notes))


def _describe(result: Deconvolution) -> str:
    made, settings = result.provenance, result.settings
    recorded = f"run {made['run_id']}, " if "run_id" in made else ""
    return f"{recorded}{result.basis_ref} with {settings.method} under the {settings.protocol} protocol"


def comparable(
    before: pd.DataFrame,
    after: pd.DataFrame,
    cell_types: tuple[Mapping[str, str], Mapping[str, str]],
    tree: CellTypeTree,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both tables of proportions on their shared samples and the same columns.

    A column that one side lacks is the sum of its subsets there if they make it up, and missing if they do not.
    """
    samples = before.index.intersection(after.index, sort=False)
    if samples.empty:
        raise InputError("These runs have no sample in common, so they cannot be compared.")
    tables = before.loc[samples], after.loc[samples]
    types = [column_types(table.columns, own, tree) for table, own in zip(tables, cell_types, strict=True)]
    named = types[0] | types[1]
    columns = [*before.columns, *(c for c in after if c not in before and named.get(c) not in types[0].values())]

    def side(table: pd.DataFrame, own: dict[str, str], column: str) -> pd.Series:
        if column in table:
            return table[column]
        name = named.get(column)
        parts = [part for part in own if name and tree.covers(name, own[part])]
        if name and makes_up(name, {own[part] for part in parts}, tree):
            return table[parts].sum(axis=1, skipna=False)
        return pd.Series(np.nan, samples)

    old, new = (
        pd.DataFrame({c: side(table, own, c) for c in columns}) for table, own in zip(tables, types, strict=True)
    )
    return old, new


def shifts(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """For each cell type, its mean on both sides, how far it moved, and how well the samples keep their order."""
    moved = after - before
    with np.errstate(invalid="ignore", divide="ignore"):
        varies = before.columns[(before.std() > 0) & (after.std() > 0)]
        r = before[varies].corrwith(after[varies])
    table = pd.DataFrame(
        {
            "before": before.mean(),
            "after": after.mean(),
            "mean_shift": moved.mean(),
            "largest_shift": moved.abs().max(),
            "r": r.reindex(before.columns).astype(float),
        }
    )
    return table.rename_axis("cell_type").reset_index()


def conclusions(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """Two results of `compare_groups` side by side, and what became of each finding at q < 0.05."""
    if before["group"].nunique() > 1:
        raise InputError(f"The column holds {before['group'].nunique() + 1} groups. Give one that holds two.")
    keys, numbers = ["cell_type", "group", "reference"], ["difference", "effect_size", "q"]
    both = before[keys + numbers].merge(
        after[keys + numbers], "outer", on=keys, suffixes=[f"_{side}" for side in SIDES]
    )
    old, new = (np.sign(both[f"difference_{side}"]).where(both[f"q_{side}"] < SIGNIFICANCE, 0) for side in SIDES)
    both["conclusion"] = np.select(
        [(old == 0) & (new == 0), old == new, old == 0, new == 0],
        ["no difference", "holds", "gained", "lost"],
        "reversed",
    )
    both.loc[both[[f"difference_{side}" for side in SIDES]].isna().any(axis=1), "conclusion"] = "not in both"
    both["changed"] = (old != new) & both["difference_before"].notna()
    return both
