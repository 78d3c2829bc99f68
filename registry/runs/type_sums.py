"""Which columns of a run add up to each cell type of the tree, so that one question suits every matrix."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cellbasis.analysis.evaluation.matching import column_types, makes_up
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.registry.store import lab, schema
from cellbasis.registry.store.database import Transaction

Positions = dict[str, list[int]]
"""The columns to add up for each cell type, counted from 0."""


@dataclass(frozen=True, eq=False)
class RunLayout:
    """The columns that some runs share, and the tree's names for them."""

    basis_hash: str
    columns: Sequence[str]
    cell_types: Mapping[str, str]
    runs: Sequence[int]

    def renamed(self, tree: CellTypeTree) -> Positions:
        """The columns themselves, under their names in the tree where they have one."""
        types = column_types(self.columns, self.cell_types, tree)
        positions: Positions = {}
        for position, column in enumerate(self.columns):
            positions.setdefault(types.get(column, column), []).append(position)
        return positions

    def totals(self, tree: CellTypeTree) -> Positions:
        """Every type that the columns make up, with all of its subsets. Tregs alone do not make up CD4 T cells."""
        renamed = self.renamed(tree)
        positions = {name: found for name, found in renamed.items() if name not in tree}
        for name in tree.types:
            parts = [part for part in renamed if part in tree and tree.covers(name, part)]
            if parts and makes_up(name, parts, tree):
                positions[name] = sorted(position for part in parts for position in renamed[part])
        return positions


def layouts(transaction: Transaction, *, unlisted: bool = False) -> list[RunLayout]:
    """The layouts of all runs, or only those that `type_sums` does not list once."""
    listed = "SELECT count(*) FROM type_sums t WHERE t.basis_hash = b.content_hash AND t.run_columns = r.cell_types"
    query = f"""
        SELECT b.content_hash, r.cell_types, any_value(b.id), list(r.id)
        FROM run_records r JOIN bases b ON b.id = r.basis_id
        WHERE {f"({listed}) != 1" if unlisted else "true"} GROUP BY ALL"""
    found = transaction.duckdb.execute(query).fetchall()
    if not found:
        return []
    query = "SELECT id, json_extract(details, '$.cell_types') FROM bases WHERE id IN (SELECT unnest(?))"
    cell_types = dict(transaction.duckdb.execute(query, [[row[2] for row in found]]).fetchall())
    return [RunLayout(digest, columns, json.loads(cell_types[basis]), runs) for digest, columns, basis, runs in found]


def list_new_layouts(transaction: Transaction) -> None:
    """Bring the table behind the view `cell_type_totals` up to date. Call it after adding runs."""
    if not (new := layouts(transaction, unlisted=True)):
        return
    tree = lab.tree(transaction)
    for layout in new:
        totals = layout.totals(tree)
        sums = {"cell_types": list(totals), "positions": list(totals.values())}
        transaction.insert(schema.type_sums, basis_hash=layout.basis_hash, run_columns=layout.columns, **sums)
