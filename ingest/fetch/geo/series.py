"""A GEO series as a folder: one expression file that needs no annotation, a sample sheet, and GEO's own files."""

import gzip
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import DownloadError, InputError, listing
from cellbasis.core.progress import Progress, silent
from cellbasis.ingest.atomic import replacing
from cellbasis.ingest.fetch.geo.archive import Archive, checked_accession
from cellbasis.ingest.fetch.geo.proposals import propose_sheet
from cellbasis.ingest.formats.geo import GeoFile, read_geo
from cellbasis.ingest.reading.annotation import read_annotation
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.text.files import open_file

SUPPLEMENTARY_TABLE = re.compile(r"GSE\d+[\w.+-]*\.(txt|tsv|csv|tab|gct|xlsx?)(\.gz)?", re.ASCII | re.IGNORECASE)
MOST_SUPPLEMENTS = 6


@dataclass(frozen=True)
class Series:
    """Where a fetched series is.

    Attributes:
        expression: None if the values are in several supplementary files, for the user to choose from.
        samples: The sample sheet.
        originals: GEO's files, as they came.
    """

    accession: str
    platform: str
    expression: str | None
    samples: str
    originals: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Values:
    expression: Path | None
    originals: list[Path]
    notes: list[str]


def fetch_series(
    accession: str, folder: Path, tree: CellTypeTree, platform: str | None = None, progress: Progress = silent
) -> Series:
    """Download a series into `folder`. Files that are already there are used, and a sheet is never overwritten."""
    accession = checked_accession(accession, "GSE")
    platform = None if platform is None else checked_accession(platform, "GPL")
    archive = Archive(accession, folder, progress)
    matrix = archive.matrix(platform)
    geo = read_geo(matrix)
    geo.require_human_expression()
    actual = checked_accession(next(iter(geo.values_of("sample_platform_id", "series_platform_id")), ""), "GPL")
    if platform not in (None, actual):
        raise InputError(f"{accession} is on the platform {actual}, not {platform}. Leave out --platform.")

    stem = matrix.name.partition("_")[0]
    matrix, sheet = _copied(matrix, folder), folder / f"{stem}_samples.tsv"
    sheet_note = _write_sheet(propose_sheet(geo.samples, accession, tree), sheet)
    target = folder / f"{stem}_expression.txt.gz"
    values = _annotated(archive, matrix, actual, target) if geo.has_values else _sequenced(archive, geo, target)
    notes = [*values.notes, sheet_note]
    if values.expression:
        notes.append(
            f"Bulk samples: `cellbasis deconvolve {values.expression}`. Sorted cells: `cellbasis dataset add "
            f"{values.expression} --samples {sheet} --name {stem.lower()}`."
        )
    expression = None if values.expression is None else str(values.expression)
    originals = tuple(map(str, [matrix, *values.originals]))
    return Series(accession, actual, expression, str(sheet), originals, tuple(notes))


def _annotated(archive: Archive, matrix: Path, platform: str, target: Path) -> _Values:
    """The series matrix followed by a platform table of probes and genes, as in a SOFT file."""
    try:
        annotation = _copied(archive.annotation(platform), archive.folder)
    except DownloadError as error:
        if _problem_reading(matrix):
            raise DownloadError(f"The probes of {matrix} need the annotation of {platform}. {error}") from error
        return _Values(matrix, [], [f"{platform} gave no annotation, but the rows already name genes."])
    genes = read_annotation(annotation)
    table = ["!platform_table_begin", "ID\tGene symbol", *(genes.index + "\t" + genes), "!platform_table_end"]
    _write_lines(target, (line for _, line in open_file(matrix).lines()), table)
    return _Values(target, [annotation], list(filter(None, [_problem_reading(target)])))


def _sequenced(archive: Archive, geo: GeoFile, target: Path) -> _Values:
    """NCBI's counts or, failing those, the submitter's tables."""
    samples = geo.samples.index
    try:
        counts = archive.counts(lambda path: sum(1 for _ in _counts_of(samples, path)))
    except DownloadError as error:
        return _supplements(
            archive, geo, f"The series matrix has no values, and NCBI's counts are not to be had. {error}"
        )
    _write_lines(target, _counts_of(samples, counts))
    notes = ["The series matrix has no values, as is usual for RNA-seq, so these are NCBI's counts."]
    if len(absent := samples.difference(next(_counts_of(samples, counts)).split("\t"))):
        notes.append(f"NCBI has no counts for {len(absent)} of the {len(samples)} samples: {listing(absent)}.")
    return _Values(target, [_copied(counts, archive.folder)], notes)


def _counts_of(samples: pd.Index, path: Path) -> Iterator[str]:
    """The table's lines, cut to these samples. It also holds those of the series' other platforms."""
    rows = ((number, line.split("\t")) for number, line in open_file(path).lines() if line)
    number, header = next(rows)
    columns = [0, *(at for at, name in enumerate(header) if at and name in samples)]
    if len(columns) == 1:
        raise InputError(f"{path.name} has no column for any sample of the series.")
    yield "\t".join(header[at] for at in columns)
    genes = 0
    for genes, (number, cells) in enumerate(rows, 1):  # noqa: B007 (it is read after the loop)
        if len(cells) != len(header):
            raise InputError(f"{path.name} is truncated or ragged at line {number}.")
        yield "\t".join(cells[at] for at in columns)
    if not genes:
        raise InputError(f"{path.name} has no rows below its header.")


def _supplements(archive: Archive, geo: GeoFile, why: str) -> _Values:
    offered = [address.rpartition("/")[2] for address in geo.values_of("series_supplementary_file")]
    tables, notes = [], [why]
    for name in list(filter(SUPPLEMENTARY_TABLE.fullmatch, offered))[:MOST_SUPPLEMENTS]:
        try:
            tables.append(_copied(archive.supplement(name, lambda path: open_file(path).content()), archive.folder))
        except DownloadError as error:
            notes.append(str(error))
    if not tables:
        others = f" The series' supplementary files are {listing(offered)}." if offered else ""
        raise DownloadError(" ".join(notes) + others)
    if len(tables) > 1:
        return _Values(None, tables, [*notes, f"Choose one of the submitter's tables: {listing(tables, len(tables))}."])
    notes.append(f"Took the submitter's table {tables[0].name} instead.")
    return _Values(tables[0], tables, [*notes, *filter(None, [_problem_reading(tables[0])])])


def _problem_reading(path: Path) -> str | None:
    try:
        read_expression(path)
    except InputError as error:
        return str(error)
    return None


def _write_sheet(sheet: pd.DataFrame, path: Path) -> str:
    """Returns a note for the user."""
    if path.exists():
        return f"Kept {path}, which you may have edited. Delete it to have it written afresh."
    # Submitters' text must not run as a formula when the sheet is opened for review.
    formula = r"^(?=[=+@]|-(?!-*$|[\d.]+$))"
    safe = sheet.replace(formula, "'", regex=True).rename(columns=lambda name: re.sub(formula, "'", name))
    with replacing(path) as draft:
        safe.to_csv(draft, sep="\t", lineterminator="\n")
    proposed = int((sheet["proposed"] == "yes").sum())
    return f"Proposed a cell type for {proposed} of {len(sheet)} samples. Review {path} before you add them."


def _write_lines(path: Path, *parts: Iterable[str]) -> None:
    with replacing(path) as draft, gzip.open(draft, "wt", compresslevel=1, encoding="utf-8", newline="\n") as stream:
        stream.writelines(line + "\n" for part in parts for line in part)


def _copied(source: Path, folder: Path) -> Path:
    if (copy := folder / source.name) != source:
        with replacing(copy, make_folders=True) as draft:
            shutil.copyfile(source, draft)
    return copy
