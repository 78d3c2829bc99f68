"""Replaying a run, and the zip file that replays anywhere: matrix, input, settings, result, hashes and methods."""

import io
import json
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from cellbasis.core.basis import Basis
from cellbasis.core.documents import table_from_document, table_to_document
from cellbasis.core.expression import Expression
from cellbasis.core.hashing import hash_document, hash_matrix
from cellbasis.core.messages import InputError, Note, Weight
from cellbasis.core.progress import Progress
from cellbasis.core.records import Record
from cellbasis.core.results import Settings
from cellbasis.deconv.changes import fixes_since
from cellbasis.deconv.runner import run
from cellbasis.deconv.settings import completed
from cellbasis.ingest import limits
from cellbasis.ingest.archive import Archive, open_archive, readable_copy
from cellbasis.registry import software
from cellbasis.registry.data.expression_values import HashedExpression

FORMAT = 3
OLDEST_FORMAT = 2
"""Format 1 has no hash of the run's record, so it cannot say which matrix made a number."""
MIN_BYTES_PER_VALUE = 0.05
"""Parquet stores a run of equal values in no space at all. Even very sparse counts take several times this."""
FREE_VALUES = 2_000_000
LONGEST_GENE_NAME = 1000
TOLERANCE = 1e-6
"""Another processor or library may round differently, and an iterative solver may then take one more step."""


@dataclass(frozen=True, eq=False)
class Bundle:
    """What a replay needs. `record` is the run's summary, and `table` its result as exported."""

    record: dict[str, Any]
    expression: Expression
    basis: Basis
    settings: Settings
    table: pd.DataFrame


def pack(bundle: Bundle, methods: str) -> bytes:
    expression = bundle.expression
    manifest = {
        "format": FORMAT,
        "run": bundle.record,
        "settings": asdict(bundle.settings),
        "unit": expression.unit,
        "platform": expression.platform,
    }
    manifest = json.loads(json.dumps(manifest, default=str))
    manifest["hashes"] = _hashes(bundle) | {"record": _record_hash(manifest, methods)}
    exact = {
        "basis": bundle.basis.to_document(),
        "result": table_to_document(bundle.table),
        "lengths": None if expression.lengths is None else expression.lengths.to_dict(),
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("methods.txt", methods + "\n")
        archive.writestr("manifest.json", json.dumps(manifest, indent=1, ensure_ascii=False))
        archive.writestr("estimates.tsv", readable_copy(bundle.table))
        archive.writestr("basis.tsv", readable_copy(bundle.basis.values))
        archive.writestr("exact.json", json.dumps(exact))
        archive.writestr("input.parquet", expression.values.rename_axis(None).to_parquet(), zipfile.ZIP_STORED)
    return packed.getvalue()


def unpack(path: Path) -> Bundle:
    with open_archive(path, "run bundle") as archive:
        manifest, exact = archive.json("manifest.json"), archive.json("exact.json")
        if manifest["format"] > FORMAT:
            raise InputError(f"{path.name} was written by a newer release. Upgrade cellbasis.")
        if manifest["format"] < OLDEST_FORMAT:
            raise InputError(f"{path.name} is in a format that is no longer read. Export the run from its store again.")
        lengths = pd.Series(exact["lengths"], dtype=float) if exact["lengths"] else None
        bundle = Bundle(
            manifest["run"],
            Expression(_input(archive), manifest["unit"], platform=manifest["platform"], lengths=lengths),
            Basis.from_document(exact["basis"]),
            TypeAdapter(Settings).validate_python(manifest["settings"]),
            table_from_document(exact["result"]),
        )
        if altered := _altered(archive, manifest, bundle):
            raise InputError(f"The {altered[0]} in {path.name} has been altered: it does not match the rest.")
        completed(bundle.settings, bundle.basis)
    return bundle


def _input(archive: Archive) -> pd.DataFrame:
    """Its size is checked before it is read, since a small Parquet file can stand for a huge table."""
    packed = pa.BufferReader(archive.read("input.parquet"))
    about, columns = pq.read_metadata(packed), pq.read_schema(packed)
    groups = [about.row_group(group) for group in range(about.num_row_groups)]
    genes = max(about.num_rows, sum(group.num_rows for group in groups))
    most_values = FREE_VALUES + int(archive.size / MIN_BYTES_PER_VALUE)
    limits.require_shape(archive.name, genes, about.num_columns)
    if genes * about.num_columns > most_values or sum(group.total_byte_size for group in groups) > 8 * most_values:
        raise InputError(f"The input in {archive.name} is past the limit for a file of this size. Export it again.")
    *samples, names = columns
    if not all(pa.types.is_floating(sample.type) for sample in samples):
        raise ValueError("its input is not numbers")
    table = pq.ParquetFile(packed, read_dictionary=[names.name]).read()
    labels = table.column(names.name).to_pandas()
    if labels.astype("category").cat.categories.astype(str).str.len().max() > LONGEST_GENE_NAME:
        raise ValueError("its input has no gene names")
    values = table.drop_columns([names.name]).to_pandas(ignore_metadata=True)
    return values.set_axis(pd.Index(labels, dtype=str, name="gene")).rename_axis(columns="sample")


def _altered(archive: Archive, manifest: dict[str, Any], bundle: Bundle) -> list[str]:
    """The parts that contradict the others. Those for people to read must say what those for the replay do."""
    record, hashes = bundle.record, manifest["hashes"]
    methods = archive.read("methods.txt").decode().strip()
    altered = [part for part, digest in _hashes(bundle).items() if hashes[part] != digest]
    for name, table in (("estimates.tsv", bundle.table), ("basis.tsv", bundle.basis.values)):
        copy = readable_copy(table) if manifest["format"] > 2 else table.to_csv(sep="\t")
        if archive.read(name).decode().splitlines() != copy.splitlines():
            altered.append(name)
    facts = {
        "basis_hash": bundle.basis.content_hash,
        "input_hash": HashedExpression.of(bundle.expression).content_hash,
        "method": bundle.settings.method,
        "protocol": bundle.settings.protocol,
        "n_samples": len(bundle.table["fit_flags"]),
    }
    if any(record[name] != fact for name, fact in facts.items()) or not isinstance(record["run_id"], int):
        altered.append("manifest.json")
    if hashes["record"] != _record_hash(manifest, methods):
        altered.append("manifest.json or methods.txt")
    if str(record["basis"]) not in methods or bundle.basis.content_hash[:12] not in methods:
        altered.append("methods.txt")
    return altered


def _record_hash(manifest: dict[str, Any], methods: str) -> str:
    return hash_document([{name: part for name, part in manifest.items() if name != "hashes"}, methods.split()])


def _hashes(bundle: Bundle) -> dict[str, str]:
    return {
        "input": hash_matrix(bundle.expression.values),
        "basis": bundle.basis.content_hash,
        "result": hash_matrix(bundle.table.select_dtypes("number")),
    }


@dataclass(frozen=True, eq=False, repr=False)
class Replay(Record):
    """A run, computed again.

    Attributes:
        run_id: The run's id in the store that recorded it.
        reproduced: Whether the flags agree and every number is within 1e-6.
        identical: Whether every digit agrees.
        largest_difference: Of any number; infinite if one side has a number that the other lacks.
        largest_shift: Of any proportion that both sides have, as a fraction of 1.
        recorded_with: The release that recorded the run.
        replayed_with: This release.
        fixes: The fixes between the two that can explain a difference.
        samples_with_other_flags: Samples whose flags differ.
        differences: `sample`, `column`, `recorded` and `replayed`, wherever they differ.
        notes: The verdict, in words.
    """

    run_id: int
    reproduced: bool
    identical: bool
    largest_difference: float
    largest_shift: float
    recorded_with: str
    replayed_with: str
    fixes: list[str]
    samples_with_other_flags: list[str]
    differences: pd.DataFrame
    notes: list[str]


def recompute(bundle: Bundle, progress: Progress) -> Replay:
    number, release = bundle.record["run_id"], bundle.record["software"]
    then, notes = bundle.table, []
    try:
        now = run(bundle.expression, bundle.basis, bundle.settings, progress=progress).table()
    except InputError as refusal:
        now = pd.DataFrame(np.nan, then.index, then.columns).assign(fit_flags="")
        notes.append(Note("refused", "Its input would be refused today: {error}", error=refusal.message))
    both = pd.DataFrame({"recorded": _numbers(then), "replayed": _numbers(now)})
    gaps = (both["replayed"] - both["recorded"]).abs().fillna(np.inf).mask(both.isna().all(axis=1), 0.0)
    shifts = gaps[~gaps.index.get_level_values("column").str.startswith("fit_")]
    reflagged = then.index[then["fit_flags"] != now["fit_flags"].reindex(then.index)].tolist()
    largest, largest_shift = float(gaps.max()), float(shifts.replace(np.inf, 0.0).max())
    reproduced = largest <= TOLERANCE and not reflagged
    fixes = [] if reproduced else fixes_since(release, str(bundle.settings.method))
    if reproduced:
        verdict = f"is reproduced to within {largest:.1g}" if largest else "is reproduced exactly"
    else:
        verdict = f"differs: {_changes(shifts, largest_shift, gaps, reflagged)}"
    if fixes:
        template = "It was recorded by {release}, and these fixes have come since. {fixes}"
        notes.append(Note("fixes", template, release=release, fixes=" ".join(fixes)))
    if not reproduced and (erased := bundle.record.get("n_erased")):
        template = "Samples have been erased from it ({count:,}), and the fit of the others drew on them."
        notes.append(Note("erased", template, count=erased))
    return Replay(
        run_id=number,
        reproduced=reproduced,
        identical=reproduced and not largest,
        largest_difference=largest,
        largest_shift=largest_shift,
        recorded_with=release,
        replayed_with=software(),
        fixes=fixes,
        samples_with_other_flags=reflagged,
        differences=both[gaps > TOLERANCE].reset_index(),
        notes=[Note("replay", "Run {run} {verdict}.", Weight.ANSWER, run=number, verdict=verdict), *notes],
    )


def _numbers(table: pd.DataFrame) -> pd.Series:
    return table.select_dtypes("number").rename_axis(index="sample", columns="column").stack()


def _changes(shifts: pd.Series, largest_shift: float, gaps: pd.Series, reflagged: list[str]) -> str:
    changes = []
    if largest_shift > TOLERANCE:
        sample, cell_type = shifts.replace(np.inf, 0.0).idxmax()
        changes.append(f"proportions move by up to {100 * largest_shift:.2g} points ({cell_type} in {sample})")
    if one_sided := shifts[np.isinf(shifts)].index.get_level_values("sample").nunique():
        changes.append(f"{one_sided:,} samples have proportions on one side only")
    if not changes:
        changes.append("its proportions are the same")
    if (gaps.drop(shifts.index) > TOLERANCE).any():
        changes.append("fit statistics change")
    if reflagged:
        changes.append(f"{len(reflagged):,} samples have other flags")
    return "; ".join(changes)
