"""A dataset or cohort as plain tables that any program reads, and that `add` takes back whole.

Beside the values go a sheet, any measurements, and `about.json` for what a table cannot say, such as its unit.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import is_zipfile

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.celltypes import REMAINDER
from cellbasis.core.expression import Expression
from cellbasis.core.messages import ConflictError, InputError
from cellbasis.core.options import Unit
from cellbasis.ingest.archive import FAULTS, open_archive
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_as_written
from cellbasis.ingest.sheets.labels import SET_ASIDE
from cellbasis.ingest.sheets.samples import with_reasons
from cellbasis.registry.data import revisions
from cellbasis.registry.data.life_cycle import DETAILS
from cellbasis.registry.data.revisions import SetKind
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import sample_sets

VALUES, SAMPLES, MEASURED, ABOUT = "expression.tsv.gz", "samples.tsv", "measured.tsv", "about.json"
MARK = "cellbasis_export"


@dataclass(frozen=True, eq=False)
class Tables:
    """`sheets` is by file name."""

    values: pd.DataFrame
    sheets: dict[str, pd.DataFrame]
    about: dict[str, Any]

    def about_for(self, values_file: bytes) -> bytes:
        """It names the values by their hash, so that it is never applied to another file that takes their place."""
        return json.dumps(self.about | {"sha256": hashlib.sha256(values_file).hexdigest()}, indent=1).encode()


@dataclass(frozen=True, eq=False)
class Export:
    """An export on its way back in."""

    values: Path
    samples: Path | None
    measured: Path | None
    unit: Unit | None
    platform: str | None
    lengths: pd.Series | None
    gene_table_hash: str
    measured_types: dict[str, str]
    details: dict[str, str]

    def agrees_with(self, options: ReadOptions) -> bool:
        options.refuse_reading("An export")
        return options.unit in (None, self.unit) and options.gene_table is None and options.species is None

    def expression(self) -> Expression:
        return replace(read_as_written(self.values, self.unit), platform=self.platform, lengths=self.lengths)


def tables(transaction: Transaction, kind: SetKind, name: str) -> Tables:
    revision = revisions.read(transaction, kind, name)
    if revision.sheet.index.empty:
        raise ConflictError(f"Every sample of {name} has been erased, so there is nothing to export.")
    expression, measured = revisions.expression_of(transaction, revision), revision.measured
    sheet = with_reasons(revision.sheet, revision.set_aside, is_sorted=False)
    sheets = {SAMPLES: sheet.fillna({"cell_type": SET_ASIDE}) if kind == "dataset" else sheet}
    about: dict[str, Any] = {
        MARK: 1,
        "kind": kind,
        "name": name,
        "unit": expression.unit,
        "platform": revision.platform,
    }
    about |= transaction.rows(sa.select(*sample_sets.c[DETAILS]).filter_by(kind=kind, name=name))[0]
    if measured:
        sheets[MEASURED] = measured.values.rename_axis(columns="cell_type").stack().to_frame("proportion")
        about["measured_types"] = dict.fromkeys(measured.values.columns, REMAINDER) | measured.cell_types
    about["gene_table_hash"] = revision.gene_table_hash
    about["lengths"] = None if expression.lengths is None else expression.lengths.to_dict()
    return Tables(expression.values, sheets, about)


def beside(values: Path, part: str) -> Path:
    """`blood.tsv.gz` has `blood.samples.tsv` beside it."""
    stem = Path(values.stem).stem if values.suffix.lower() in (".gz", ".bz2", ".xz") else values.stem
    return values.with_name(f"{stem}.{part}")


def is_ours(about: Path) -> bool:
    return about.is_file() and f'"{MARK}"'.encode() in about.read_bytes()[:100]


@contextmanager
def opened(source: object) -> Iterator[Export | None]:
    """The export that a file is or belongs to, if any."""
    path = Path(source) if isinstance(source, str | PathLike) else None
    if path is None or not path.is_file():
        yield None
    elif path.suffix.lower() == ".zip" and is_zipfile(path):
        with TemporaryDirectory() as folder:
            yield _unpacked(path, Path(folder, f"{path.stem[:100]}.tsv.gz"))
    else:
        yield _described(path)


def _unpacked(path: Path, values: Path) -> Export | None:
    with open_archive(path, "export") as archive:
        if ABOUT not in archive or MARK not in archive.json(ABOUT):
            return None
        values.write_bytes(archive.read(VALUES))
        for part in (part for part in (ABOUT, SAMPLES, MEASURED) if part in archive):
            beside(values, part).write_bytes(archive.read(part))
    if (export := _described(values)) is None:
        raise InputError(f"The values in {path.name} have been changed. Unpack it, and add them with their sheet.")
    return export


def _described(values: Path) -> Export | None:
    about_file = beside(values, ABOUT)
    if not is_ours(about_file):
        return None
    with values.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    samples, measured = beside(values, SAMPLES), beside(values, MEASURED)
    try:
        about = json.loads(about_file.read_bytes())
        if about["sha256"] != digest:
            return None
        return Export(
            values,
            samples if samples.is_file() else None,
            measured if measured.is_file() and "measured_types" in about else None,
            unit=ReadOptions(unit=about["unit"]).unit,
            platform=about["platform"] and str(about["platform"]),
            lengths=about["lengths"] and pd.Series(dict(about["lengths"]), dtype=float),
            gene_table_hash=str(about["gene_table_hash"]),
            measured_types={label: str(name) for label, name in about.get("measured_types", {}).items()},
            details={part: str(about[part]) for part in DETAILS if about.get(part)},
        )
    except FAULTS as error:
        raise InputError(f"{about_file.name} is damaged ({str(error)[:100]}). Export it again.") from error
