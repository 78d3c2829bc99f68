"""A dataset or a cohort at one moment: its values, its sheet, and what is set aside. Every change adds a revision."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.documents import table_from_document, table_to_document
from cellbasis.core.expression import Expression, Measured
from cellbasis.core.hashing import hash_document, hash_matrix
from cellbasis.core.keywords import only
from cellbasis.core.messages import ConflictError, notes_from_document, notes_to_document
from cellbasis.core.records import Record
from cellbasis.registry.data import expression_values
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.lab import unknown
from cellbasis.registry.store.schema import MADE, matrices, sample_set_revisions, sample_sets

SetKind = Literal["dataset", "cohort"]

DESCRIBED = "described"
"""The change of a cohort's sheet in columns that no matrix draws on."""

EVERY_REVISION = sample_sets.join(sample_set_revisions, sample_set_revisions.c.set_id == sample_sets.c.id).join(
    matrices, matrices.c.id == sample_set_revisions.c.matrix_id
)
IS_LATEST = sample_set_revisions.c.revision == sample_sets.c.revision
STORED = ("set_id", "revision", "change", "matrix_id", "sheet_hash", *MADE, "seal")
N_SAMPLES = sa.func.len(matrices.c.samples).label("n_samples")


@dataclass(frozen=True, eq=False, repr=False)
class SetRecord(Record):
    """What the records of datasets and of cohorts have in common."""

    name: str
    platform: str | None
    unit: str | None
    species: str | None
    n_samples: int
    n_genes: int
    retired: bool
    revision: int
    description: str | None
    citation: str | None
    licence: str | None
    study: str | None
    content_hash: str
    created_at: datetime
    created_by: str


@dataclass(frozen=True, eq=False)
class Revision:
    """
    Attributes:
        sheet: A row per sample, in the order of the values. A sample that is set aside keeps its `cell_type` here.
        set_aside: The reason, which may be empty, for each sample that is left out.
        tpm_factors: For a dataset, what each sample is multiplied by to become TPM.
        stored: The row that this was read from, or made from.
    """

    kind: SetKind
    name: str
    values_hash: str
    sheet: pd.DataFrame
    gene_table_hash: str
    platform: str | None = None
    set_aside: dict[str, str] = field(default_factory=dict)
    measured: Measured | None = None
    tpm_factors: list[float] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    retired: bool = False
    stored: dict[str, Any] = field(default_factory=dict)

    @property
    def number(self) -> int:
        return int(self.stored["revision"])

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The sheet as builders see it, where a sorted sample that is set aside has no cell type."""
        if self.kind == "cohort" or not self.set_aside:
            return self.sheet
        return self.sheet.assign(cell_type=self.sheet["cell_type"].mask(self.sheet.index.isin(self.set_aside)))

    @cached_property
    def sheet_hash(self) -> str:
        """What a version records of this revision: a dataset's `labels_hash`, or a cohort's `content_hash`."""
        if self.kind == "dataset":
            return hash_document(filled_cells(self.samples))
        sheet = table_to_document(self.sheet.sort_index().sort_index(axis=1))
        measured = self.measured and [hash_matrix(self.measured.values), self.measured.cell_types]
        return hash_document([self.values_hash, sheet, measured, *sorted(self.set_aside)])

    def says_the_same_as(self, other: "Revision") -> bool:
        return self._facts() == other._facts()

    def _facts(self) -> list[object]:
        measured = self.measured and (filled_cells(self.measured.values), self.measured.cell_types)
        return [self.values_hash, self.platform, filled_cells(self.sheet), self.set_aside, measured]

    def columns(self) -> dict[str, Any]:
        """What the table of revisions holds of this."""
        measured = self.measured
        counts = self.samples["cell_type"].value_counts() if self.kind == "dataset" else {}
        return {
            "platform": self.platform,
            "sheet": table_to_document(self.sheet),
            "set_aside": self.set_aside,
            "measured": measured and {"values": table_to_document(measured.values), "cell_types": measured.cell_types},
            "sheet_hash": self.sheet_hash,
            "type_counts": {cell_type: int(count) for cell_type, count in counts.items()},
            "tpm_factors": self.tpm_factors,
            "gene_table_hash": self.gene_table_hash,
            "notes": notes_to_document(self.notes),
        }


def filled_cells(table: pd.DataFrame) -> dict[str, dict[str, str]]:
    """Each row's cells that hold something, as text."""
    rows = zip(table.index, table.to_numpy(object), table.notna().to_numpy(), strict=True)
    columns = table.columns.tolist()
    return {
        name: {column: str(cell) for column, cell, is_filled in zip(columns, cells, filled, strict=True) if is_filled}
        for name, cells, filled in rows
    }


def names(transaction: Transaction, kind: SetKind) -> list[str]:
    return transaction.scalars(sa.select(sample_sets.c.name).filter_by(kind=kind).order_by(sample_sets.c.name))


def select(transaction: Transaction, *where: sa.ColumnElement[bool]) -> list[Revision]:
    """The revisions that meet the conditions, oldest set first, and in order within each."""
    query = (
        sa.select(sample_set_revisions, *sample_sets.c["kind", "name", "retired"], matrices.c.content_hash)
        .select_from(EVERY_REVISION)
        .where(*where)
        .order_by(sample_sets.c.id, sample_set_revisions.c.revision)
    )
    return [_from_row(row) for row in transaction.rows(query)]


def today(kind: SetKind, *wanted: Any) -> sa.Select[Any]:
    """Selects what a `SetRecord` needs but for its hash, and the `wanted` columns."""
    own = (column for column in sample_sets.c if column.name in SetRecord.__annotations__)
    query = sa.select(*own, *matrices.c["unit", "species", "n_genes"], sample_set_revisions.c.platform, N_SAMPLES)
    return query.add_columns(*wanted).select_from(EVERY_REVISION).where(sample_sets.c.kind == kind, IS_LATEST)


def history(transaction: Transaction, kind: SetKind, name: str) -> pd.DataFrame:
    read(transaction, kind, name)
    columns = sample_set_revisions.c["revision", "change", *MADE]
    query = sa.select(*columns, N_SAMPLES).select_from(EVERY_REVISION)
    return transaction.frame(query.where(named(kind, name)).order_by(sample_set_revisions.c.revision))


def named(kind: SetKind, name: str) -> sa.ColumnElement[bool]:
    return (sample_sets.c.kind == kind) & (sample_sets.c.name == name)


def find(transaction: Transaction, kind: SetKind, name: str) -> Revision | None:
    """Today's revision, if there is such a dataset or cohort."""
    return next(iter(select(transaction, named(kind, name), IS_LATEST)), None)


def read(transaction: Transaction, kind: SetKind, name: str, number: int | None = None) -> Revision:
    """Today's revision, or an earlier one."""
    latest = find(transaction, kind, name)
    if latest is None:
        raise unknown(kind, name, names(transaction, kind))
    if number in (None, latest.number):
        return latest
    if number not in range(1, latest.number):
        raise unknown(f"revision of {name}", str(number), map(str, range(1, latest.number + 1)))
    return select(transaction, named(kind, name), sample_set_revisions.c.revision == number)[0]


def expression_of(transaction: Transaction, revision: Revision) -> Expression:
    """The values of every sample, set aside or not."""
    number = revision.stored["matrix_id"]
    return expression_values.load(transaction, number, samples=revision.samples, platform=revision.platform)


def commit(transaction: Transaction, revision: Revision, change: str, matrix_id: int) -> int:
    """Store the next revision, unless the one that it was made from has been overtaken. Gives its number."""
    latest, before = find(transaction, revision.kind, revision.name), revision.stored
    if (latest.stored if latest else {}) != before:
        raise ConflictError(f"Somebody else has just changed {revision.name!r}. Look at it, then try again.")
    if before:
        set_id, number = before["set_id"], revision.number + 1
        transaction.update(sample_sets, {"id": set_id}, revision=number)
    else:
        set_id, number = transaction.next_number(sample_sets.c.id), 1
        transaction.insert(sample_sets, id=set_id, kind=revision.kind, name=revision.name, revision=1, retired=False)
    place = {"set_id": set_id, "revision": number, "change": change, "matrix_id": matrix_id}
    transaction.insert(sample_set_revisions, **place, **revision.columns())
    return number


def sheet_from_document(document: dict[str, Any]) -> pd.DataFrame:
    index = pd.Index(document["index"], name="sample", dtype=str)
    return pd.DataFrame(document["data"], index, document["columns"], dtype=str)


def _from_row(row: dict[str, Any]) -> Revision:
    measured = row["measured"]
    parsed = {
        "values_hash": row["content_hash"],
        "sheet": sheet_from_document(row["sheet"]),
        "measured": measured and Measured(table_from_document(measured["values"]), measured["cell_types"]),
        "notes": notes_from_document(row["notes"]),
    }
    return Revision(**only(Revision, row) | parsed, stored={part: row[part] for part in STORED})
