"""Describing versions to people: the list, one in full, and how two differ."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd
import sqlalchemy as sa

from cellbasis.core.basis import BasisDescription, NamedBasis
from cellbasis.core.documents import Document
from cellbasis.core.messages import Note, Weight, listing
from cellbasis.core.records import Findings
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.versions import staleness, versions
from cellbasis.registry.versions.lineage import Inventory
from cellbasis.registry.versions.versions import BasisVersion, names_read

LINEAGE = ["version", "made_by", "parent", "datasets", "cohorts", "software", "created_at", "created_by"]


@dataclass(frozen=True, eq=False, repr=False)
class VersionDescription(BasisDescription):
    """A `BasisDescription`, and what the store knows of the version.

    Attributes:
        promoted: Whether the bare name means this version.
        made_by: A builder, `extend`, `calibrate`, `reestimate`, `import`, `fetch` or `built-in`; `supplied` for a
            matrix that nothing has used yet.
        recipe: Its `origin` and `steps`, with every parameter.
        inputs: The datasets, cohorts and vocabularies that it read, with their hashes.
        warnings: What a run with it would say of it, such as that it is stale. The notes begin with these.
        accuracy: By cohort, beside that of the matrix it came from, as in `VersionComparison`.
    """

    promoted: bool
    aliases: list[str]
    parent: str | None
    made_by: str
    software: str | None
    created_at: datetime | None
    created_by: str | None
    recipe: Document | None
    inputs: pd.DataFrame
    warnings: list[str]
    accuracy: pd.DataFrame


def describe(transaction: Transaction, ref: str) -> VersionDescription:
    named, record = versions.with_record(transaction, ref)
    aliases = [
        alias for alias, number in versions.aliases_of(transaction, named.name).items() if number == named.version
    ]
    inputs = pd.DataFrame(record.inputs if record else [])
    matrix, warnings = named.describe(), list(staleness.warnings(transaction, named.ref))
    return VersionDescription(
        **matrix | {"notes": [*warnings, *matrix.notes]},
        promoted=record is None or versions.CURRENT in aliases,
        aliases=aliases,
        parent=record.parent if record else None,
        made_by=record.made_by if record else "supplied",
        software=record.software if record else None,
        created_at=record.created_at if record else None,
        created_by=record.created_by if record else None,
        recipe=record.recipe.to_document() if record else None,
        inputs=inputs.astype({"revision": "Int64"}) if "revision" in inputs else inputs,
        warnings=warnings,
        accuracy=pd.DataFrame(),
    )


def listed(transaction: Transaction, name: str | None) -> pd.DataFrame:
    query = """
        SELECT v.* EXCLUDE (recipe, inputs, software, content_hash), (
            SELECT coalesce(string_agg(alias, ', ' ORDER BY alias), '') FROM aliases a
            WHERE a.name = v.name AND a.number = v.version
        ) AS aliases, EXISTS (
            SELECT 1 FROM version_records r WHERE r.name = v.name AND r.number = v.version AND r.retired
        ) AS retired
        FROM basis_versions v ORDER BY name, version"""
    every = transaction.frame(sa.text(query))
    every["retired"] = every["retired"].astype(bool) | every["name"].isin(versions.retired_bases(transaction))
    return every if name is None else every[every["name"] == name].reset_index(drop=True)


def ancestors(transaction: Transaction, ref: str) -> list[BasisVersion]:
    """The version and those that led to it, oldest first."""
    found: list[BasisVersion] = []
    version = versions.find(transaction, ref)
    while version:
        found.insert(0, version)
        version = versions.resolve(transaction, version.parent) if version.parent else None
    return found


def yardstick(transaction: Transaction, ref: str) -> str | None:
    """What to judge a version against: the matrix that was first extended, else its parent, else the one in use."""
    chain = ancestors(transaction, ref)
    if not chain:
        return None
    plain = [version for version in chain if not version.recipe.has("extend")]
    if plain and chain[-1].made_by == "extend":
        return plain[-1].ref
    promoted = versions.resolve(transaction, chain[-1].name).ref
    return chain[-1].parent or (None if promoted == ref else promoted)


def lineage_table(chain: list[BasisVersion]) -> pd.DataFrame:
    rows = [
        (
            version.ref,
            version.made_by,
            version.parent or "",
            ", ".join(names_read(version.inputs)),
            ", ".join(names_read(version.inputs, "cohort")),
            version.software,
            f"{version.created_at:%Y-%m-%d}",
            version.created_by,
        )
        for version in chain
    ]
    return pd.DataFrame(rows, columns=LINEAGE)


def difference(database: Database, refs: tuple[str, str]) -> Findings:
    with database.read() as transaction:
        (before, old), (after, new) = (versions.with_record(transaction, ref) for ref in refs)
        now = Inventory.read(transaction)
    tables = _changes(before, after)
    changes = now.changes(old.inputs if old else [], new.inputs if new else [])
    inputs = pd.DataFrame(changes, columns=["kind", "name", "change"])
    types = {name: now.datasets[name].type_counts for name in inputs.loc[inputs["kind"] == "dataset", "name"]}
    inputs["cell_types"] = [", ".join(types.get(name, ())) for name in inputs["name"]]
    columns, tree = before.basis.cell_types | after.basis.cell_types, now.tree

    def responsible(column: str) -> str:
        cell_type = columns.get(column, "")
        if cell_type not in tree:
            return ""
        related = {name for name in tree.types if tree.covers(cell_type, name) or tree.covers(name, cell_type)}
        return listing([name for name in types if related.intersection(types[name])], 10)

    tables["cell_types"]["datasets"] = tables["cell_types"]["cell_type"].map(responsible)
    notes = [_difference_in_words(before.ref, after.ref, tables)]
    if before.basis.unit != after.basis.unit:
        notes.append(Note("units_differ", "Their units differ, so part of each change is one of scale."))
    if old and new and old.recipe != new.recipe:
        first, second = (" + ".join(step.action for step in each.recipe.steps) or "as given" for each in (old, new))
        notes.append(Note("recipes_differ", "The recipes differ: {first}, then {second}.", first=first, second=second))
    return Findings("diff", tables | {"inputs": inputs}, tuple(notes))


def _changes(before: NamedBasis, after: NamedBasis) -> dict[str, pd.DataFrame]:
    """A `summary`, then the `cell_types`, the `genes` that came or went, and the `values` that changed.

    A type's median and largest change are over its changed values, and keep their sign.
    """
    old, new = before.basis.values, after.basis.values
    genes, types = old.index.intersection(new.index), old.columns.intersection(new.columns)
    values = pd.DataFrame({"before": old.loc[genes, types].stack(), "after": new.loc[genes, types].stack()})
    values["log2_change"] = np.log2(values["after"].clip(lower=0) + 1) - np.log2(values["before"].clip(lower=0) + 1)
    values = values.rename_axis(["gene", "cell_type"]).reset_index()
    changed = values[values["before"] != values["after"]].sort_values("log2_change", key=abs, ascending=False)
    changes = changed.groupby("cell_type")["log2_change"]
    shared = pd.DataFrame({"cell_type": types, "change": np.where(types.isin(changed["cell_type"]), "changed", "same")})
    cell_types = pd.concat([_membership(old.columns, new.columns, "cell_type"), shared], ignore_index=True)
    for name, statistic in {"median_log2_change": changes.median(), "max_log2_change": changes.first()}.items():
        cell_types[name] = cell_types["cell_type"].map(statistic.reindex(types, fill_value=0.0)).astype(float)
    summary = {
        side: {
            "version": named.ref,
            "genes": len(named.basis.values),
            "cell types": len(named.basis.values.columns),
            "condition number": round(named.basis.condition_number, 2),
            "unit": named.basis.unit,
            "protocol": named.basis.protocol,
            "method": named.basis.method,
        }
        for side, named in {"before": before, "after": after}.items()
    }
    return {
        "summary": pd.DataFrame(summary, dtype=object).rename_axis("property").reset_index(),
        "cell_types": cell_types,
        "genes": _membership(old.index, new.index, "gene"),
        "values": changed.reset_index(drop=True),
    }


def _membership(old: pd.Index, new: pd.Index, name: str) -> pd.DataFrame:
    rows = [(item, "added") for item in new.difference(old)] + [(item, "removed") for item in old.difference(new)]
    return pd.DataFrame(rows, columns=[name, "change"], dtype=str)


def _difference_in_words(before: str, after: str, tables: dict[str, pd.DataFrame]) -> Note:
    counts = [
        f"{count:,} {noun}{'s' * (count != 1)} {change}"
        for table, noun in (("cell_types", "cell type"), ("genes", "gene"))
        for change, count in tables[table]["change"].value_counts().drop("same", errors="ignore").items()
    ]
    text = "From {before} to {after}: {changes:9}." if counts else "{before} and {after} have the same values."
    return Note("difference", text, Weight.ANSWER, before=before, after=after, changes=counts)
