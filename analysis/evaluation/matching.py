"""Set estimated proportions beside measured ones, through the cell-type tree."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import MALIGNANT, CellTypeTree
from cellbasis.core.celltypes import REMAINDER as OTHER_CELL
from cellbasis.core.correction import UNGATED
from cellbasis.core.expression import Cohort, Measured
from cellbasis.core.messages import Message, Option

MAIN_PARTS: dict[str, list[list[str]]] = {
    "blood cell": [["lymphocyte", "myeloid cell"]],
    "lymphocyte": [["T cell", "B cell", "NK cell"]],
    "T cell": [["CD4 T cell", "CD8 T cell"]],
    "CD4 T cell": [["naive CD4 T cell", "memory CD4 T cell"]],
    "memory CD4 T cell": [
        ["resting memory CD4 T cell"],
        ["central memory CD4 T cell", "effector memory CD4 T cell"],
        ["Th1 cell", "Th17 cell", "Th2 cell"],
    ],
    "CD8 T cell": [["naive CD8 T cell", "memory CD8 T cell"]],
    "memory CD8 T cell": [["central memory CD8 T cell", "effector memory CD8 T cell"]],
    "gamma delta T cell": [["Vd2 gamma delta T cell", "non-Vd2 gamma delta T cell"]],
    "B cell": [["naive B cell", "memory B cell"]],
    "memory B cell": [["switched memory B cell", "non-switched memory B cell"]],
    "NK cell": [["CD56dim NK cell"], ["resting NK cell"]],
    "myeloid cell": [["monocyte"]],
    "monocyte": [["classical monocyte"]],
    "CD16 monocyte": [["non-classical monocyte"]],
    "dendritic cell": [["myeloid dendritic cell"], ["resting dendritic cell"]],
    "granulocyte": [["neutrophil"]],
}
"""The sets of subsets that make up most of a type in blood. Tregs alone do not stand for CD4 T cells."""

USE_LABELS = Message("Name them in a label map, with ", Option("labels"), ".")
SUM_TOLERANCE = 0.02
REMAINDER = re.compile(r"(?<![a-z])t?conv|(?<![a-z])other|non[ _.-]?treg", re.IGNORECASE)
"""A measured label that leaves out the subsets measured beside it, as conventional CD4 T cells leave out Tregs."""


@dataclass(frozen=True, eq=False)
class Matched:
    """Samples × types of the tree, estimated and measured alike. Types may be nested.

    Attributes:
        columns: The columns of the estimates that were summed into each type.
        relative: Whether both sides are shares of the matched types, rather than fractions of the sample.
    """

    estimated: pd.DataFrame
    measured: pd.DataFrame
    columns: dict[str, list[str]]
    relative: bool


def match(
    proportions: pd.DataFrame,
    cell_types: Mapping[str, str],
    measured: Measured,
    tree: CellTypeTree,
    relative: bool | None = None,
) -> Matched:
    """Every type that both sides can speak of: those measured, and sums of them that a column or a level calls for.

    Measurements that sum to 1 are taken as shares of the measured types only, unless `relative` says otherwise.
    """
    totals = measured_totals(measured, tree)
    totals = totals.loc[proportions.index.intersection(totals.index, sort=False)]
    types = column_types(proportions.columns, cell_types, tree)
    if MALIGNANT in totals and MALIGNANT not in types.values():  # a purity
        types = {column: MALIGNANT if name == OTHER_CELL else name for column, name in types.items()}
    truth, columns = {}, {}
    for name, node in tree.types.items():
        parts = widest([part for part in totals if tree.covers(name, part)], tree)
        called_for = name in totals or name in types.values() or (len(parts) > 1 and set(node.levels) - {"fine"})
        # Measured CD4 and CD8 T cells say nothing of the γδ T cells that a matrix may hold beside them.
        inside = [
            column
            for column, cell_type in types.items()
            if tree.covers(name, cell_type)
            and any(overlap(tree.at_level(cell_type, "broad"), part, tree) for part in parts)
        ]
        if called_for and makes_up(name, parts, tree) and makes_up(name, {types[column] for column in inside}, tree):
            truth[name], columns[name] = _sum(totals, parts), inside
    on_measured = proportions.loc[totals.index]
    sums = {name: _sum(on_measured, inside) for name, inside in columns.items()}
    estimated, observed = (pd.DataFrame(side, index=totals.index, dtype=float) for side in (sums, truth))

    whole = widest(totals.columns, tree)
    closed = _sum_to_one(totals[whole])
    if not (closed if relative is None else relative):
        return Matched(estimated, observed, columns, False)
    tops = widest(columns, tree)
    if not (closed and all(any(tree.covers(top, name) for top in tops) for name in whole)):
        observed = shares(observed, tops)
    kept = [name for name in columns if [name] != tops]  # a type's share of itself is always 1
    total = estimated[tops].sum(axis=1, skipna=False)
    if UNGATED in proportions and _leave_cells_out(observed, tops, tree):
        total += proportions.loc[total.index, UNGATED]
    estimated = estimated.div(total.where(total > 0), axis=0)
    return Matched(estimated[kept], observed[kept], {name: columns[name] for name in kept}, True)


def measured_samples(cohort: Cohort) -> Cohort:
    """The cohort without the samples that have no measurement."""
    if cohort.measured is None:
        return cohort
    samples = cohort.expression.values.columns
    is_measured = samples.isin(cohort.measured.values.dropna(how="all").index)
    return cohort if is_measured.all() else Cohort(cohort.expression.select(samples[is_measured]), cohort.measured)


def column_types(columns: Iterable[str], cell_types: Mapping[str, str], tree: CellTypeTree) -> dict[str, str]:
    """The type of each column that has one. Rolled-up columns are named after theirs."""
    names = {column: cell_types.get(column, column) for column in columns}
    return {column: name for column, name in names.items() if name in tree}


def measured_totals(measured: Measured, tree: CellTypeTree) -> pd.DataFrame:
    """Samples × measured types, each with all of its subsets counted in. Labels of one type are added up."""
    values = measured.values.dropna(axis=1, how="all").dropna(how="all")
    labels: dict[str, list[str]] = {}
    for label, name in measured.cell_types.items():
        if name in tree and label in values:
            labels.setdefault(name, []).append(label)
    totals = pd.DataFrame({name: _sum(values, gates) for name, gates in labels.items()}, values.index)
    disjoint = _sum_to_one(values, tolerance=0.003)
    for name in sorted(labels, key=lambda name: -len(tree.path(name))):
        if disjoint or all(REMAINDER.search(label) for label in labels[name]):
            subsets = widest([other for other in labels if other != name and tree.covers(name, other)], tree)
            totals[name] += _sum(totals, subsets)
    return totals


def makes_up(name: str, present: Collection[str], tree: CellTypeTree) -> bool:
    """Whether the types `present` account for most cells of a type."""
    if name in present:
        return True
    present = {
        part for subset in present if tree.covers(name, subset) for part in tree.types[subset].members or (subset,)
    }
    members = tree.types[name].members
    ways = [list(members)] if members else MAIN_PARTS.get(name)
    if ways:
        return any(all(makes_up(part, present, tree) for part in way) for way in ways)
    return bool(present)


def overlap(first: str, second: str, tree: CellTypeTree) -> bool:
    """Whether a cell can be of both types."""
    ones, others = (tree.types[name].members or (name,) for name in (first, second))
    return any(tree.covers(one, other) or tree.covers(other, one) for one in ones for other in others)


def widest(names: Iterable[str], tree: CellTypeTree) -> list[str]:
    """The broadest of the types, with none that overlaps another. Merged types only fill gaps."""
    names = list(names)
    branches = [name for name in names if not tree.types[name].members]
    kept = [name for name in branches if not set(tree.path(name)[1:]).intersection(branches)]
    for merged in (name for name in names if name not in branches):
        inside = [name for name in kept if overlap(name, merged, tree)]
        if all(tree.covers(merged, name) for name in inside) and not makes_up(merged, inside, tree):
            kept = [*(name for name in kept if name not in inside), merged]
    return kept


def main_types(names: Iterable[str], tree: CellTypeTree) -> list[str]:
    """The finest of the types that count each cell once: a type gives way to its subsets where they make it up."""
    names = list(names)
    found = []
    for top in widest(names, tree):
        subsets = main_types([name for name in names if name != top and tree.covers(top, name)], tree)
        found += subsets if len(subsets) > 1 and makes_up(top, subsets, tree) else [top]
    return [name for name in names if name in found]


def broad_types(names: Iterable[str], tree: CellTypeTree) -> list[str]:
    """Like `main_types`, but subsets give way to their broad class where it is among the names."""
    names = list(names)
    subsets = {name for name in names if tree.at_level(name, "broad") in set(names) - {name}}
    return main_types([name for name in names if name not in subsets], tree)


def shares(table: pd.DataFrame, of: list[str]) -> pd.DataFrame:
    total = table[of].sum(axis=1, skipna=False)
    return table.div(total.where(total > 0), axis=0)


def _leave_cells_out(measured: pd.DataFrame, tops: list[str], tree: CellTypeTree) -> bool:
    """Whether the widest gates hold cells that are in none of the broad classes measured within them."""
    wide, broad = (measured[names].sum(axis=1, skipna=False) for names in (tops, broad_types(measured.columns, tree)))
    return bool((wide - broad).mean() > SUM_TOLERANCE)


def _sum(table: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """By row, and NaN if any is. pandas takes a hundred times as long over so small a table."""
    return sum((table[column].to_numpy(float) for column in columns), np.zeros(len(table)))


def _sum_to_one(table: pd.DataFrame, tolerance: float = SUM_TOLERANCE) -> bool:
    sums = table.sum(axis=1, skipna=False).dropna()
    return bool(len(sums) and ((sums - 1).abs() <= tolerance).mean() >= 0.9)
