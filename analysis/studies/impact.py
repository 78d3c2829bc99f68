"""Would a result change under another matrix? The shift of each cell type, and what becomes of each finding."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.analysis.evaluation.matching import column_types, makes_up
from cellbasis.analysis.studies import wording
from cellbasis.analysis.studies.compare import compare_proportions
from cellbasis.analysis.studies.design import Design
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.result import SIGNIFICANCE, Analysis
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError
from cellbasis.core.expression import Expression
from cellbasis.core.flags import summaries
from cellbasis.core.messages import Message
from cellbasis.core.progress import Progress
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.deconv.preparation.binding import bind
from cellbasis.deconv.runner import run
from cellbasis.deconv.settings import completed

SIDES = ("before", "after")
HOLDS, NEW, ENDED, REVERSED = "holds", "gained", "lost", "reversed"
IN_WORDS = {NEW: "newly significant", ENDED: "no longer significant"}
"""For pages and figures, where "gained" would be read as "increased"."""
NOTHING, MISSING = "no difference", "not in both"
KEYS = ("gene", "cell_type", "term", "time", "group", "reference")
NUMBERS = ("difference", "effect_size", "log2_fold_change", "q")
"""A finding's direction is the sign of the first of these that its table has."""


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


def run_notes(before: Deconvolution, after: Deconvolution) -> list[str]:
    """What made each side, and the second's flags and new notes."""
    notes = []
    for side, result in zip(SIDES, (before, after), strict=True):
        run_id, settings = result.provenance.get("run_id"), result.settings
        made = f"{result.basis_ref} with {settings.method} under the {settings.protocol} protocol"
        notes.append(f"{side.capitalize()}: {f'run {run_id}, ' if run_id else ''}{made}.")
    if before.settings.gene_factors and not after.settings.gene_factors:
        notes.append("The platform factors that the run reused belong to its own matrix, so only it has them.")
    news = [note for note in after.routine_notes if note not in before.notes]
    return [*notes, *(Message("After: ", note) for note in (*summaries(list(after.fit["fit_flags"])).values(), *news))]


def compare_estimates(before: Estimates, after: Estimates, tree: CellTypeTree, design: Design | None) -> Analysis:
    """`shifts` per cell type, `conclusions` if there is a design, and every pair of estimates in `samples`."""
    tables = comparable(before.proportions, after.proportions, (before.cell_types, after.cell_types), tree)
    moved = shifts(*tables)
    pairs = pd.DataFrame({side: table.stack() for side, table in zip(SIDES, tables, strict=True)})
    pairs = pairs.rename_axis(["sample", "cell_type"]).reset_index()
    if design is None:
        return Analysis(
            "impact", {"shifts": moved, "samples": pairs}, (_shift_sentence(moved), *before.notes), "shifts"
        )
    old, new = (_tested(side, table, design) for side, table in zip((before, after), tables, strict=True))
    both = conclusions(old.table, new.table, design.group)
    notes = [verdict(both), _shift_sentence(moved), *old.notes[1:]]
    notes += [Message("After: ", note) for note in new.notes[1:] if note not in old.notes]
    return Analysis("impact", {"shifts": moved, "conclusions": both, "samples": pairs}, tuple(notes), old.question)


def _tested(estimates: Estimates, matched: pd.DataFrame, design: Design) -> Analysis:
    """The matrix's own types get the q that a comparison gives them: sums made to match the other's do not count."""
    matched = matched.dropna(axis=1, how="all")
    columns = estimates.proportions.loc[matched.index].dropna(axis=1, how="all")
    renamed = {
        column: twin for column in columns.columns.difference(matched.columns) for twin in matched
        if estimates.cell_types.get(column) and matched[twin].equals(columns[column])
    }  # fmt: skip
    found = compare_proportions(replace(estimates, proportions=columns), design)
    table = found.table.replace({"cell_type": renamed})
    if sums := [name for name in matched if name not in {*columns, *renamed.values()}]:
        wider = compare_proportions(replace(estimates, proportions=columns.join(matched[sums])), design).table
        table = pd.concat([table, wider[wider["cell_type"].isin(sums)]], ignore_index=True)
    return replace(found, tables={"differences": table})


def _shift_sentence(moved: pd.DataFrame) -> str:
    shared = moved.dropna(subset="mean_shift")
    if shared.empty:
        return "The two have no cell type in common."
    if shared["largest_shift"].max() < 5e-5:
        return "No estimate moves."
    if shared["largest_shift"].max() < 0.001:
        return "No estimate moves by as much as 0.1 points."
    most = shared.loc[shared["mean_shift"].abs().idxmax()]
    order = shared["r"].dropna()
    agreement = f"; the typical type's estimates correlate at r = {order.median():.2f}" if len(order) else ""
    return f"{most['cell_type']} moves most, from {most['before']:.1%} to {most['after']:.1%} on average{agreement}."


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
    types = [column_types(table.columns, present, tree) for table, present in zip(tables, cell_types, strict=True)]
    named = types[0] | types[1]
    columns = [*before.columns, *(c for c in after if c not in before and named.get(c) not in types[0].values())]

    def side(table: pd.DataFrame, present: dict[str, str], column: str) -> pd.Series:
        if column in table:
            return table[column]
        name = named.get(column)
        parts = [part for part in present if name and tree.covers(name, present[part])]
        if name and makes_up(name, {present[part] for part in parts}, tree):
            return table[parts].sum(axis=1, skipna=False)
        return pd.Series(np.nan, samples)

    old, new = (
        pd.DataFrame({c: side(table, present, c) for c in columns})
        for table, present in zip(tables, types, strict=True)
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


def conclusions(before: pd.DataFrame, after: pd.DataFrame, column: str = "") -> pd.DataFrame:
    """Two tables of tests side by side, and what became of each finding at q < 0.05."""
    keys, numbers = ([name for name in names if name in before] for names in (KEYS, NUMBERS))
    sides = [table[keys + numbers].assign(tested=True) for table in (before, after)]
    both = sides[0].merge(sides[1], "outer", on=keys, suffixes=[f"_{side}" for side in SIDES])
    sizes = [both[f"{numbers[0]}_{side}"] for side in SIDES]
    old, new = (
        np.sign(size).where(both[f"q_{side}"] < SIGNIFICANCE, 0) for side, size in zip(SIDES, sizes, strict=True)
    )
    missing = both.pop("tested_before").isna() | both.pop("tested_after").isna()
    both["conclusion"] = np.select(
        [missing, (old == 0) & (new == 0), old == new, old == 0, new == 0],
        [MISSING, NOTHING, HOLDS, NEW, ENDED],
        REVERSED,
    )
    both["changed"] = (old != new) & ~(missing & (old == 0))
    found = (old != 0) | (new != 0)
    rows = zip(both[found].to_dict("records"), old[found], new[found], strict=True)
    both["finding"] = pd.Series([_finding(*row, column) for row in rows], both.index[found], dtype="str")
    both["finding"] = both["finding"].fillna("")
    return both


def _finding(row: dict[str, Any], old: float, new: float, column: str) -> str:
    was, now = wording.direction(row, old, column), wording.direction(row, new, column)
    return {
        HOLDS: f"still {was}",
        NEW: f"now significantly {now}",
        ENDED: f"no longer significantly {was}",
        REVERSED: f"was {was}, and is now {now}",
        MISSING: f"was {was}, and is not estimated now" if old else f"{now}, and was not estimated before",
    }[row["conclusion"]]


def verdict(both: pd.DataFrame) -> str:
    """Which findings stand and which do not, with their directions, the strongest first."""
    both = both.iloc[both[["q_before", "q_after"]].min(axis=1).argsort(kind="stable")]
    standing, changed = both[both["conclusion"] == HOLDS], both[both["changed"]]
    if standing.empty and changed.empty:
        return f"No conclusion changes: before and after, nothing that both estimate differs at q < {SIGNIFICANCE}."
    new = changed["conclusion"] == NEW
    lead = f"Nothing was significant at q < {SIGNIFICANCE}, but that changes"
    if earlier := len(standing) + (~new).sum():
        count = f"{len(standing):,} stand" if len(standing) > 1 else "1 stands" if len(standing) else "none stands"
        lead = f"Of {wording.counted(earlier, 'finding')} at q < {SIGNIFICANCE}, {count}"
    rows = pd.concat([standing, changed[~new], changed[new]])
    names = rows["gene" if "gene" in rows else "cell_type"]
    if "gene" in rows and "cell_type" in rows:
        names = names + " (" + rows["cell_type"] + ")"
    clauses = [_clause(list(named.unique()), finding) for finding, named in names.groupby(rows["finding"], sort=False)]
    return f"{lead}: {'; '.join(clauses)}."


def _clause(names: list[str], finding: str) -> str:
    predicate = finding if finding.startswith("was ") else f"is {finding}"
    if len(names) > 1:
        predicate = re.sub(r"(^|, and )is ", r"\1are ", re.sub(r"(^|, and )was ", r"\1were ", predicate))
    return f"{wording.and_list(names)} {predicate}"
