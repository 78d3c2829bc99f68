"""Choosing runs, and samples within them, by what they are about. Names match in any letter case."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.donors import donor_column
from cellbasis.core.errors import NotFoundError, listing
from cellbasis.core.messages import Verb
from cellbasis.registry.data import datasets
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import bases, run_records, run_samples
from cellbasis.registry.versions import versions

DONOR = "donor"
"""Stands for whichever column of a sheet names the donor."""


@dataclass(frozen=True)
class RunFilter:
    """`until` is exclusive, and times are UTC. A sample must have one of the values in each column of `where`."""

    cohort: str | None = None
    sample: str | None = None
    basis: str | None = None
    method: str | None = None
    dataset: str | None = None
    search: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    where: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def conditions(self, transaction: Transaction) -> list[sa.ColumnElement[bool]]:
        """All but `where`, which needs the sheets."""
        run = run_records.c
        names = [run.cohort, run.stored_cohort, sa.func.json_extract_string(run.details, "$.input")]
        conditions = []
        if self.cohort is not None:
            conditions.append(sa.or_(*(is_named(name, self.cohort) for name in names)))
        if self.sample is not None:
            conditions.append(_has_sample(is_named(run_samples.c.sample, self.sample)))
        if self.basis is not None:
            conditions.append(_used_basis(transaction, self.basis))
        if self.method is not None:
            conditions.append(is_named(run.method, self.method))
        if self.dataset is not None:
            conditions.append(_rests_on(transaction, self.dataset))
        for word in (self.search or "").split():
            mentions = [_contains(name, word) for name in (*names, run.basis, run.method, run.created_by)]
            conditions.append(sa.or_(*mentions, _has_sample(_contains(run_samples.c.sample, word))))
        if self.since:
            conditions.append(run.created_at >= self.since)
        if self.until:
            conditions.append(run.created_at < self.until)
        return conditions


def is_named(column: sa.ColumnElement[Any], name: str) -> sa.ColumnElement[bool]:
    return sa.func.lower(column) == sa.func.lower(name.strip())


def find_column(sheet: pd.DataFrame, name: str, preferred_donor: str | None) -> str | None:
    """The sheet's own spelling of a column's name."""
    if name.casefold() == DONOR:
        return donor_column(sheet.columns, preferred_donor)
    if name in sheet.columns:
        return name
    return next((column for column in sheet.columns if column.casefold() == name.casefold()), None)


def comparable(cell: object, column: str) -> str | float:
    """Day 7 is day 7.0, but donor 01 is not donor 1."""
    text = str(cell).strip().casefold()
    if column.casefold() != DONOR and any(map(str.isdigit, text)) and "_" not in text:
        with suppress(ValueError):
            return float(text)
    return text


def _contains(column: sa.ColumnElement[Any], word: str) -> sa.ColumnElement[bool]:
    return sa.func.strpos(sa.func.lower(column), sa.func.lower(word)) > 0


def _has_sample(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    return run_records.c.id.in_(sa.select(run_samples.c.run_id).where(condition))


def _used_basis(transaction: Transaction, ref: str) -> sa.ColumnElement[bool]:
    name, at, pointer = ref.strip().partition("@")
    if not at:
        return is_named(run_records.c.basis, name)
    stored = _spelling(name, versions.names(transaction)) or name
    version = versions.resolve(transaction, f"{stored}@{pointer}")
    return sa.and_(run_records.c.basis == version.name, run_records.c.version == version.number)


def _rests_on(transaction: Transaction, dataset: str) -> sa.ColumnElement[bool]:
    """By the matrix's content, so that an exported copy counts too."""
    known = list(datasets.records(transaction))
    if (name := _spelling(dataset.strip(), known)) is None:
        raise NotFoundError(
            f"There is no dataset {dataset!r}. The store has {listing(known, 10) or 'none'}; see ",
            Verb("dataset list"),
            ".",
        )
    by_ref = {version.ref: version for version in versions.history(transaction)}

    def drew_on(version: versions.BasisVersion) -> bool:
        if any(used["kind"] == "dataset" and used["name"] == name for used in version.inputs):
            return True
        origin = by_ref.get(version.recipe.origin or "")
        return origin is not None and drew_on(origin)

    hashes = {version.content_hash for version in by_ref.values() if drew_on(version)}
    return run_records.c.basis_id.in_(sa.select(bases.c.id).where(bases.c.content_hash.in_(hashes)))


def _spelling(name: str, known: Sequence[str]) -> str | None:
    return name if name in known else next((other for other in known if other.casefold() == name.casefold()), None)
