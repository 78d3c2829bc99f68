"""From measured columns to shares of all cells: converting what the table allows, and checking against the tree."""

import re
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd

from cellbasis.analysis.evaluation.matching import makes_up, measured_totals, widest
from cellbasis.core.celltypes import MALIGNANT, REMAINDER, SORTED_ROOT, CellTypeTree
from cellbasis.core.expression import Measured, MeasuredColumn
from cellbasis.core.messages import InputError, Message, Note, Option, Weight, listing
from cellbasis.ingest.sheets.gates import Gate, cell_type_of, is_whole
from cellbasis.ingest.sheets.labels import CLUSTER_NUMBER, LabelMap, match_label
from cellbasis.ingest.sheets.samples import folded

Base = Literal["cells", "events", "count"]
"""What an amount is relative to: all cells; all events, which include debris; or the unit that was counted in."""

ROUNDING, NEARLY_ALL = 1.005, 0.85
SLACK, LEAST_EXCESS = 1.1, 0.005
"""Gates come from several tubes, so subsets may pass their parent by this factor and this share."""
DIFFERENTIAL = ("neutrophil", "lymphocyte", "monocyte", "eosinophil", "basophil")
MAJOR_TYPES = ("lymphocyte", "T cell", "CD4 T cell", "neutrophil", "granulocyte")
LEAST_TOTAL, LEAST_WHOLE_BLOOD = 0.15, 0.5
"""What a table sums to at least, in blood, if it has one of `MAJOR_TYPES`, and if it has the two main ones."""
PART = re.compile(r"(?i)cdc ?[12]|ilc ?[123]|cd1c|cd141|bdca.?[13]|(?<![a-z])ig[ga](?![a-z])|centro|myelocyte")
"""Names of different cells that the tree has one type for."""
CONVENTIONAL = re.compile(r"(?i)(?<![a-z])t?conv|non[ _.-]?treg|(cd25|foxp3)-")
LEUKOCYTES = re.compile(r"(?i)leu[ck]|white|wbc|cd45")
SET_ASIDE = Message("set it aside with a label map, given with ", Option("labels"), ".")


@dataclass(eq=False)
class Column:
    """A measured column on its way to being a share of all cells.

    Attributes:
        is_total: Whether its gate holds all the cells.
        is_signed: Whether its numbers carry a % sign.
        read_as: What was done with it, in words.
    """

    gate: Gate
    cell_type: str | None
    is_total: bool
    values: pd.Series = field(default_factory=pd.Series)
    is_signed: bool = False
    is_kept: bool = False
    read_as: str = "a parent gate"

    @property
    def cells(self) -> tuple[str, ...]:
        """The same for two measures of the same cells."""
        return tuple(map(folded, self.gate.path))

    @property
    def record(self) -> MeasuredColumn:
        read_as = "the total" if self.is_total and not self.is_kept else self.read_as
        return MeasuredColumn(self.gate.header, self.cell_type if self.is_kept else None, read_as)


@dataclass
class Converter:
    """Follows each column up through its parents, or divides it by the total."""

    columns: list[Column]
    tree: CellTypeTree
    _open: list[Column] = field(default_factory=list)

    def share(self, column: Column) -> pd.Series | None:
        """Of all cells. None if the table lacks what that needs."""
        amount = self._amount(column)
        total = amount and self._total(amount[1])
        return None if amount is None or total is None else amount[0] / total

    def is_direct(self, column: Column) -> bool:
        return column.gate.measure != "count" and self._parent(column.gate) in ("cells", "events")

    def _parent(self, gate: Gate) -> "Base | tuple[str, ...] | None":
        """The path of the gate that this one is a share of, or the base if that is no one type."""
        of = folded(gate.of).replace(" ", "")
        if of in ("", "total", "allevents"):
            return "events" if of else "cells"
        if steps := {"parent": 1, "grandparent": 2}.get(of):
            path = gate.path[:-steps] if gate.has_path else None
        else:
            ends = [at + 1 for at, name in enumerate(gate.path[:-1]) if folded(name) == folded(gate.of)]
            path = gate.path[: ends[-1]] if ends else (gate.of,)
        if path == ():
            return "events"
        return "cells" if path and all(map(is_whole, path)) and not all(map(is_whole, gate.path)) else path

    def _amount(self, column: Column) -> tuple[pd.Series, Base] | None:
        parent = "count" if column.gate.measure == "count" else self._parent(column.gate)
        if isinstance(parent, str):
            return column.values, parent
        if parent is None or column in self._open:
            return None
        self._open.append(column)
        found = self._amount_of(parent)
        self._open.pop()
        return found and (column.values * found[0], found[1])

    def _amount_of(self, path: tuple[str, ...]) -> tuple[pd.Series, Base] | None:
        """A gate that only cleans its parent up, and was not exported, is taken to hold all of it."""
        cell_type = cell_type_of(path, self.tree)
        same = [column for column in self.columns if column.cells == tuple(map(folded, path))]
        if not same and len(path) > 1 and is_whole(path[-1]):
            return self._amount_of(path[:-1])
        same += [column for column in self.columns if cell_type and column.cell_type == cell_type]
        amounts = filter(None, map(self._amount, sorted(same, key=lambda column: not self.is_direct(column))))
        return next(amounts, None)

    def _total(self, base: Base) -> pd.Series | float | None:
        """The narrowest gate that holds every other. Blood counts may also give it by a share, or by their sum."""
        if base == "cells":
            return 1.0
        amounts = {column: found[0] for column in self.columns if (found := self._amount(column)) and found[1] == base}
        largest = max((amount.median() for column, amount in amounts.items() if not column.is_total), default=0)
        totals = [amount for column, amount in amounts.items() if column.is_total and not amount.median() < largest]
        if totals or base == "events":
            return min(totals, key=pd.Series.median).replace(0, np.nan) if totals else 1.0
        counts = {column.cell_type: amount for column, amount in amounts.items() if column.cell_type}
        twins = [column for column in self.columns if column.cell_type in counts and self.is_direct(column)]
        if twins:
            twin = max(twins, key=lambda column: column.values.median())
            return counts[str(twin.cell_type)] / twin.values.replace(0, np.nan)
        return sum(counts[name] for name in DIFFERENTIAL) if set(DIFFERENTIAL) <= set(counts) else None


def shares_of_all_cells(name: str, columns: list[Column], tree: CellTypeTree, label_map: LabelMap) -> dict[str, Column]:
    """The columns to store, by label. One that was converted loses the words that would have it converted again."""
    _as_in_tumours(columns, tree)
    _settle_scales(name, columns, tree)
    converter = Converter(columns, tree)
    typed = [column for column in columns if column.cell_type and not column.is_total]
    shares = {column: share for column in typed if (share := converter.share(column)) is not None}
    by_type = {column.cell_type: share for column, share in shares.items()}
    # A share of lymphocytes that equals a count over the total shows that this total is only the lymphocytes.
    lost = [
        column
        for column in typed
        if column not in shares
        if column.cell_type not in by_type
        or (match_label(column.gate.of, tree) and _are_alike(column.values, by_type[column.cell_type]))
    ]
    if lost:
        raise _not_convertible(name, lost)
    labels = {
        column: column.gate.header if shares[column].equals(column.values) else column.gate.population
        for column in shares
    }
    ranked = sorted(shares, key=lambda column: (not converter.is_direct(column), len(column.gate.path)))
    for column in typed:
        if column not in shares:
            column.read_as = "another column gives its share"
        elif column.gate.measure == "count":
            column.read_as = "a count, divided by the total"
        elif labels[column] != column.gate.header:
            column.read_as = f"a share of {column.gate.of}, made one of all cells"
        column.values = shares.get(column, column.values)
    # Mixing 10⁹/L with cells/µL makes them a thousand times too small. A tumour's are never that low.
    if _is_too_little([column for column in shares if column.gate.measure == "count"], tree, scale=50):
        raise InputError(f"In {name}, the counts are far below their total. Write the unit of each in its header.")
    _keep_different_cells(name, _with_regulatory_cells(name, ranked, labels, label_map), tree, label_map)
    kept = [column for column in shares if column.is_kept]
    is_shared = pd.Index([labels[column] for column in kept]).duplicated(keep=False)
    return {
        f"{labels[column]} ({column.cell_type})" if shared else labels[column]: column
        for column, shared in zip(kept, is_shared, strict=True)
    }


def _as_in_tumours(columns: list[Column], tree: CellTypeTree) -> None:
    """Alone, as a minority or beside a tissue's own cells, leukocytes are a share like any other, and not the total."""
    has_tissue = any(name == MALIGNANT or tree.is_non_blood(name) for column in columns if (name := column.cell_type))
    for column in columns:
        gate = column.gate
        if column.is_total and LEUKOCYTES.search(gate.header) and gate.measure != "count" and not gate.has_path:
            shares = column.values / (100 if has_tissue or gate.measure == "percent" else 1)
            if shares.max() <= ROUNDING and (has_tissue or len(columns) == 1 or shares.median() < LEAST_WHOLE_BLOOD):
                column.cell_type, column.is_total = SORTED_ROOT, False


def _settle_scales(name: str, columns: list[Column], tree: CellTypeTree) -> None:
    """Make every share a fraction, and find the counts that no header marks."""
    marked = [column for column in columns if column.gate.measure == "percent"]
    unsigned = [column for column in marked if not column.is_signed and not column.gate.has_path]
    # A spreadsheet shows 0.6 as 60%, and saves it as 0.6.
    if _highest(unsigned).max() <= ROUNDING and _is_too_little(unsigned, tree, scale=0.01):
        if not NEARLY_ALL < _total_of(unsigned, tree).median() < SLACK:
            raise InputError(
                f"The headers of {name} say percent, but no value is above 1. If they are fractions, take the % out "
                "of the headers; if not, write % after each number."
            )
        _rescale(unsigned, 1)
        marked = [column for column in marked if column not in unsigned]
    _rescale(marked, 100)
    bare = [column for column in columns if column.gate.measure == "unstated" and not column.is_total]
    totals = [column for column in columns if column.gate.measure == "unstated" and column.is_total]
    counts = [column for column in columns if column.gate.measure == "count"]
    highest = _highest(bare)
    is_above = highest > ROUNDING
    # Rare types in percent hover around 1. One large value among fractions is a slip.
    if is_above.mean() < 0.5 and highest.max() > 5:
        raise InputError(
            f"{name} mixes fractions with percentages: most samples stay within 1, but {highest.idxmax()} has "
            f"{highest.max():g}. Give all values on one scale."
        )
    divisor = 100 if is_above.any() else 1
    if not bare or not _are_counts(name, bare, [*marked, *totals, *counts], divisor, tree):
        _rescale(bare, divisor)
        bare = []
    for column in (*bare, *totals):
        column.gate = replace(column.gate, measure="count")
    if all(column.gate.per_microlitre for column in (*counts, *bare, *totals)):
        for column in counts:
            column.values = column.values * column.gate.per_microlitre


def _rescale(columns: list[Column], divisor: int) -> None:
    for column in columns:
        column.values = column.values / divisor
        if column.cell_type:
            column.read_as = "a percentage" if divisor == 100 else "a fraction"


def _highest(columns: list[Column]) -> pd.Series:
    return pd.DataFrame(dict(enumerate(column.values for column in columns))).max(axis=1).dropna()


def _are_counts(name: str, bare: list[Column], others: list[Column], divisor: int, tree: CellTypeTree) -> bool:
    """Whether they are too large or too small for shares, differ from their own shares, or sum to the white cells."""
    shares = [
        column for column in others if column.gate.measure == "percent" and column.cell_type and not column.gate.of
    ]
    if twins := [(one, other) for one in bare for other in shares if one.cell_type == other.cell_type]:
        return not all(_are_alike(one.values / divisor, other.values) for one, other in twins)
    as_shares = [*shares, *(replace(column, values=column.values / divisor) for column in bare)]
    if _highest(bare).median() > 100 * ROUNDING or (divisor == 100 and _is_too_little(as_shares, tree)):
        return True
    total = _total_of(bare, tree)
    counted = any(column.gate.measure == "count" and not column.is_total for column in others)
    for column in (other for other in others if other.is_total and other.cell_type and other.gate.measure != "percent"):
        if column.values.max() > ROUNDING and _are_alike(total, column.values):
            return True
        could_be_counts = column.values.max() > ROUNDING and not counted and not (total > column.values).any()
        if could_be_counts and _total_of(as_shares, tree).median() < NEARLY_ALL:
            raise InputError(
                f"Beside {column.gate.header}, the other columns of {name} could be cell counts or shares. Write % or "
                "the unit in their headers."
            )
    return False


def _are_alike(first: pd.Series, second: pd.Series) -> bool:
    differences = ((first - second).abs() / np.maximum(first, second)).dropna()
    return not len(differences) or bool(differences.median() < SLACK - 1)


def _not_convertible(name: str, lost: list[Column]) -> InputError:
    if counts := [column.gate.header for column in lost if column.gate.measure == "count"]:
        return InputError(
            f"In {name}, {listing(counts)} look like cell counts, not shares, and no column gives the total. Add one, "
            "such as WBC. If they are percentages, write % in their headers."
        )
    return InputError(
        f"In {name}, {listing(column.gate.header for column in lost)} is a share of a parent gate "
        f"({lost[0].gate.of}) that the table does not give as a share of all cells. Add that gate, export counts or "
        "shares of all cells, or ",
        SET_ASIDE,
    )


def _with_regulatory_cells(
    name: str, ranked: list[Column], labels: dict[Column, str], label_map: LabelMap
) -> list[Column]:
    """Conventional CD4 T cells are the type only once the Tregs are added to them."""
    cd4 = [column for column in ranked if column.cell_type == "CD4 T cell"]
    conventional = [column for column in cd4 if CONVENTIONAL.search(column.gate.path[-1])]
    tregs = next((column for column in ranked if column.cell_type == "regulatory T cell"), None)
    if len(conventional) < len(cd4):
        for column in conventional:
            column.read_as = "a part of the CD4 T cells"
        return [column for column in ranked if column not in conventional]
    for column in conventional:
        if tregs:
            column.values, labels[column] = column.values + tregs.values, "CD4 T cell"
            column.read_as += f", with {tregs.gate.header} added"
        elif column.gate.header not in label_map:
            raise InputError(
                f"In {name}, {column.gate.header} leaves out the Tregs, and no column gives them. Add one. Otherwise "
                "name it as CD4 T cells, or ",
                SET_ASIDE,
            )
    return ranked


def _keep_different_cells(name: str, ranked: list[Column], tree: CellTypeTree, label_map: LabelMap) -> None:
    """Columns of one type are added up later. So of those that hold the same cells, only the first is kept."""

    def is_named_part(column: Column) -> bool:
        return bool(PART.search(column.gate.path[-1]) or CLUSTER_NUMBER.search(column.gate.path[-1]))

    def is_part(column: Column) -> bool:
        """The user's map makes it one, unless its own words name the whole type."""
        name, cell_type = column.gate.path[-1], str(column.cell_type)
        is_whole_type = name == cell_type if tree.is_non_blood(cell_type) else match_label(name, tree) == cell_type
        return is_named_part(column) or (column.gate.header in label_map and not is_whole_type)

    for column in ranked:
        column.is_kept = True
    for first, second in combinations(ranked, 2):
        if (
            first.cell_type != second.cell_type
            or first.cell_type == REMAINDER
            or not (first.is_kept and second.is_kept)
        ):
            continue
        is_inside = second.cells[: len(first.cells)] == first.cells
        if is_named_part(first) != is_named_part(second) and not (is_part(first) and is_part(second)):
            part, whole = (first, second) if is_named_part(first) else (second, first)
            part.is_kept, part.read_as = False, f"a part of {whole.gate.header}"
        elif is_inside or (not is_named_part(first) and _are_alike(first.values, second.values)):
            second.is_kept, second.read_as = False, f"the same cells as {first.gate.header}"
        elif not (is_part(first) and is_part(second)):
            raise InputError(
                f"In {name}, {first.gate.header} and {second.gate.header} both stand for {first.cell_type}, but "
                "differ. Give one of them a narrower type, or ",
                SET_ASIDE,
            )


def _total_of(columns: list[Column], tree: CellTypeTree) -> pd.Series:
    """By sample, with each cell counted once."""
    by_type = {column.cell_type: column.values for column in reversed(columns) if column.cell_type}
    return pd.DataFrame({name: by_type[name] for name in widest(by_type, tree)}).sum(axis=1, min_count=1)


def _is_too_little(columns: list[Column], tree: CellTypeTree, scale: float = 1.0) -> bool:
    """Whether, as shares, these are too few of the cells for blood. Counts in 10⁹/L look so as percentages."""
    types = {column.cell_type for column in columns if column.cell_type}
    is_whole_blood = all(makes_up(name, types, tree) for name in ("lymphocyte", "granulocyte"))
    least = LEAST_WHOLE_BLOOD if is_whole_blood else LEAST_TOTAL * bool(types.intersection(MAJOR_TYPES))
    return bool(_total_of(columns, tree).median() * scale < least)


def check_tree(name: str, measured: Measured, tree: CellTypeTree) -> list[Note]:
    """Refuse subsets that pass their parent, or types that pass the whole, in most samples. In a few, it is a slip."""
    values = measured.values
    if len(outside := values.columns[((values < 0) | (values > ROUNDING)).any()]):
        raise InputError(
            f"In {name}, there are values below 0 or above 100% for {listing(outside)}. "
            "Give fractions or percentages, or cell counts with their total."
        )
    # These are classes that share no cell, such as plasma cells and other B cells.
    if ((values.sum(axis=1) - 1).abs() < 0.03).all():
        return []
    totals, notes = measured_totals(measured, tree), []
    totals = totals[[cell_type for cell_type in totals if "mixture" not in tree.path(cell_type)]]
    for parent in (*totals, "all cells"):
        inside = [other for other in totals if other != parent and (parent not in tree or tree.covers(parent, other))]
        subsets, whole = widest(inside, tree), totals.get(parent, 1.0)
        excess = (totals[subsets].sum(axis=1, min_count=1) - SLACK * whole).dropna() > LEAST_EXCESS
        if excess.mean() > 0.5:
            raise InputError(
                f"In {name}, {listing(subsets)} come to more than {parent}, so some are counts or shares of a parent "
                "gate. Give shares of all cells, or say in each header what it is, as in `CD4 (% of T cells)`."
            )
        if excess.any():
            template = "In {file}, {subsets} come to more than {parent} in {samples}. Check those values."
            fields = {"file": name, "subsets": subsets, "parent": parent, "samples": excess.index[excess]}
            notes.append(Note("subsets_exceed", template, Weight.WARNING, **fields))
    return notes
