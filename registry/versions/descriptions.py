"""Describing versions to people: the list, one in full, what is stale, and how two differ."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.basis import NamedBasis
from cellbasis.core.errors import listing
from cellbasis.core.records import Findings
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.versions import versions
from cellbasis.registry.versions.building import reasons_stale
from cellbasis.registry.versions.lineage import Holdings
from cellbasis.registry.versions.versions import BasisVersion

SUMMARY = ("name", "version", "ref", "promoted", "parent", "made_by", "n_genes", "n_cell_types", "content_hash")


@dataclass(frozen=True)
class Entry:
    """A matrix with its record. A supplied matrix that no run has used yet, or a file, has no record."""

    named: NamedBasis
    record: BasisVersion | None = None
    aliases: tuple[str, ...] = ()

    @classmethod
    def read(cls, transaction: Transaction, ref: str) -> Self:
        named = versions.load(transaction, ref)
        pointers = versions.aliases_of(transaction, named.name)
        record = versions.resolve(transaction, named.ref) if pointers else None
        return cls(named, record, tuple(alias for alias, number in pointers.items() if number == named.version))

    def describe(self) -> dict[str, Any]:
        record = self.record
        inputs = pd.DataFrame(record.inputs if record else [])
        return self.named.describe() | {
            "promoted": record is None or versions.CURRENT in self.aliases,
            "aliases": list(self.aliases),
            "parent": record and record.parent,
            "made_by": record.made_by if record else "supplied",
            "software": record and record.software,
            "created_at": record and record.created_at,
            "created_by": record and record.created_by,
            "recipe": record and record.recipe.to_document(),
            "inputs": inputs.astype({"revision": "Int64"}) if "revision" in inputs else inputs,
        }


def listed(transaction: Transaction, name: str | None) -> pd.DataFrame:
    query = """
        SELECT v.* EXCLUDE (recipe, inputs, software, content_hash), (
            SELECT coalesce(string_agg(alias, ', ' ORDER BY alias), '') FROM aliases a
            WHERE a.name = v.name AND a.number = v.version
        ) AS aliases
        FROM basis_versions v ORDER BY name, version"""
    every = transaction.frame(sa.text(query))
    return every if name is None else every[every["name"] == name].reset_index(drop=True)


def status(transaction: Transaction) -> pd.DataFrame:
    holdings = Holdings.read(transaction)
    rows = []
    for name, latest in {version.name: version for version in versions.history(transaction)}.items():
        reasons = reasons_stale(latest, holdings)
        promoted = versions.aliases_of(transaction, name)[versions.CURRENT]
        rows.append((name, promoted, latest.number, bool(reasons), "; ".join(reasons)))
    return pd.DataFrame(rows, columns=["name", "promoted", "latest", "stale", "reasons"]).astype({"stale": bool})


def difference(before: Entry, after: Entry, holdings: Holdings) -> Findings:
    from cellbasis.analysis.evaluation.matrix_diff import compare_matrices

    tables = compare_matrices(before.named.basis, after.named.basis)
    refs = pd.DataFrame([{"property": "version", "before": before.named.ref, "after": after.named.ref}], dtype=object)
    tables["summary"] = pd.concat([refs, tables["summary"]], ignore_index=True)
    old, new = (side.record.inputs if side.record else [] for side in (before, after))
    inputs = pd.DataFrame(holdings.changes(old, new), columns=["kind", "name", "change"])
    held = {name: holdings.datasets[name].type_counts for name in inputs.loc[inputs["kind"] == "dataset", "name"]}
    inputs["cell_types"] = [", ".join(held.get(name, ())) for name in inputs["name"]]
    columns, tree = before.named.basis.cell_types | after.named.basis.cell_types, holdings.tree

    def responsible(column: str) -> str:
        own = columns.get(column)
        names = [n for n in held if own and any(tree.covers(own, t) or tree.covers(t, own) for t in held[n])]
        return listing(names, 10)

    tables["cell_types"]["datasets"] = tables["cell_types"]["cell_type"].map(responsible)
    steps = [[step.action for step in side.record.recipe.steps] if side.record else [] for side in (before, after)]
    notes = []
    if before.record and after.record and before.record.recipe != after.record.recipe:
        notes.append(
            "The recipes differ: " + ", then ".join(" + ".join(actions) or "as given" for actions in steps) + "."
        )
    return Findings("diff", tables | {"inputs": inputs}, tuple(notes))
