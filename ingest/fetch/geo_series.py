"""A GEO series as a folder: one expression file that needs no annotation, a sample sheet, and GEO's own files."""

import gzip
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import DownloadError, InputError, Message, Option, Verb, listing
from cellbasis.core.progress import Progress, silent
from cellbasis.core.records import Record
from cellbasis.ingest.atomic import replacing
from cellbasis.ingest.fetch.geo_files import SeriesFiles, checked_accession
from cellbasis.ingest.formats.geo import GeoFile, read_geo
from cellbasis.ingest.reading.annotation import read_annotation
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.sheets.labels import match_label, named_types
from cellbasis.ingest.text.files import open_file
from cellbasis.ingest.text.numbers import guarded

SUPPLEMENTARY_TABLE = re.compile(r"GSE\d+[\w.+-]*\.(txt|tsv|csv|tab|gct|xlsx?)(\.gz)?", re.ASCII | re.IGNORECASE)
MOST_SUPPLEMENTS = 6

Fetched = tuple[Path | None, list[Path], list[str]]
"""The `expression`, further `originals` and first `notes` of a `GeoSeries`."""


@dataclass(frozen=True, eq=False, repr=False)
class GeoSeries(Record):
    """Where a fetched series is.

    Attributes:
        accession: The series.
        platform: The accession of its platform.
        expression: The file of values. None if there are several supplementary ones to choose from.
        samples: The sample sheet.
        originals: GEO's files, as they came.
        notes: What was found, and what to do next.
    """

    accession: str
    platform: str
    expression: str | None
    samples: str
    originals: tuple[str, ...]
    notes: tuple[str, ...]


def fetch_series(
    accession: str, folder: Path, tree: CellTypeTree, platform: str | None = None, progress: Progress = silent
) -> GeoSeries:
    """Download a series into `folder`. Files that are already there are used, and a sheet is never overwritten."""
    accession = checked_accession(accession, "GSE")
    platform = None if platform is None else checked_accession(platform, "GPL")
    _require_folder(folder)
    files = SeriesFiles(accession, folder, progress)
    matrix = files.matrix(platform)
    geo = read_geo(matrix)
    geo.require_expression()
    geo.require_known_species()
    actual = checked_accession(next(iter(geo.values_of("sample_platform_id", "series_platform_id")), ""), "GPL")
    if platform not in (None, actual):
        raise InputError(
            f"{accession} is on the platform {actual}, not {platform}. Leave out ", Option("platform"), "."
        )

    stem = matrix.name.partition("_")[0]
    matrix, sheet = _copied(matrix, folder), folder / f"{stem}_samples.tsv"
    sheet_note = _write_sheet(propose_sheet(geo.samples, accession, tree), sheet)
    target = folder / f"{stem}_expression.txt.gz"
    values, originals, notes = (
        _annotated(files, matrix, actual, target) if geo.value_tables else _sequenced(files, geo, target)
    )
    notes.append(sheet_note)
    expression = None if values is None else str(values)
    if expression:
        add = Verb("dataset add", (expression,), (Option("samples", str(sheet)), Option("name", stem.lower())))
        notes.append(Message("Bulk samples: ", Verb("deconvolve", (expression,)), ". Sorted cells: ", add, "."))
    return GeoSeries(accession, actual, expression, str(sheet), tuple(map(str, [matrix, *originals])), tuple(notes))


def _require_folder(folder: Path) -> None:
    nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{folder} cannot be written as a folder. Choose another.")


def _annotated(files: SeriesFiles, matrix: Path, platform: str, target: Path) -> Fetched:
    """The series matrix followed by a platform table of probes and genes, as in a SOFT file."""
    try:
        annotation = _copied(files.platform(platform), files.folder)
        genes = read_annotation(annotation)
    except (DownloadError, InputError) as error:
        if _problem_reading(matrix):
            raise type(error)(f"The probes of {matrix} need the annotation of {platform}. ", error.message) from error
        return matrix, [], [f"{platform} gave no annotation, but the rows already name genes."]
    table = ["!platform_table_begin", "ID\tGene symbol", *(genes.index + "\t" + genes), "!platform_table_end"]
    _write_lines(target, (line for _, line in open_file(matrix).lines()), table)
    return target, [annotation], list(filter(None, [_problem_reading(target)]))


def _sequenced(files: SeriesFiles, geo: GeoFile, target: Path) -> Fetched:
    """NCBI's counts or, failing those, the submitter's tables."""
    samples = geo.samples.index
    try:
        counts = files.counts(lambda path: sum(1 for _ in _counts_of(samples, path)))
    except DownloadError as error:
        return _supplements(
            files, geo, Message("The series matrix has no values, and NCBI's counts are not to be had. ", error.message)
        )
    _write_lines(target, _counts_of(samples, counts))
    notes = ["The series matrix has no values, as is usual for RNA-seq, so these are NCBI's counts."]
    absent = samples.difference(next(_counts_of(samples, counts)).split("\t"))
    if len(absent):
        notes.append(f"NCBI has no counts for {len(absent)} of the {len(samples)} samples: {listing(absent)}.")
    return target, [_copied(counts, files.folder)], notes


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


def _supplements(files: SeriesFiles, geo: GeoFile, why: str) -> Fetched:
    offered = [address.rpartition("/")[2] for address in geo.values_of("series_supplementary_file")]
    tables, notes = [], [why]
    for name in list(filter(SUPPLEMENTARY_TABLE.fullmatch, offered))[:MOST_SUPPLEMENTS]:
        try:
            tables.append(_copied(files.supplement(name, lambda path: open_file(path).content()), files.folder))
        except DownloadError as error:
            notes.append(error.message)
    if not tables:
        others = f" The series' supplementary files are {listing(offered)}." if offered else ""
        raise DownloadError(notes[0], *(Message(" ", note) for note in notes[1:]), others)
    if len(tables) > 1:
        return None, tables, [*notes, f"Choose one of the submitter's tables: {listing(tables, len(tables))}."]
    notes.append(f"Took the submitter's table {tables[0].name} instead.")
    return tables[0], tables, [*notes, *filter(None, [_problem_reading(tables[0])])]


def _problem_reading(path: Path) -> str | None:
    try:
        read_expression(path)
    except InputError as error:
        return error.message
    return None


def _write_sheet(sheet: pd.DataFrame, path: Path) -> str:
    """Returns a note for the user."""
    if path.exists():
        return f"Kept {path}, which you may have edited. Delete it to have it written afresh."
    safe = sheet.map(_safe_text).rename(columns=_safe_text)
    with replacing(path) as draft:
        safe.to_csv(draft, sep="\t", lineterminator="\n")
    proposed = int((sheet["proposed"] == "yes").sum())
    return f"Proposed a cell type for {proposed} of {len(sheet)} samples. Review {path} before you add them."


def _safe_text(text: str) -> str:
    """Submitters' text must not run as a formula when the sheet is opened for review. Dashes and numbers cannot."""
    return text if re.fullmatch(r"-+|-[\d.]+", text) else guarded(text)


def _write_lines(path: Path, *parts: Iterable[str]) -> None:
    with replacing(path) as draft, gzip.open(draft, "wt", compresslevel=1, encoding="utf-8", newline="\n") as stream:
        stream.writelines(line + "\n" for part in parts for line in part)


def _copied(source: Path, folder: Path) -> Path:
    copy = folder / source.name
    if copy != source:
        with replacing(copy, make_folders=True) as draft:
            shutil.copyfile(source, draft)
    return copy


CELL_TYPE = re.compile(r"(sorted |primary )?cells?( ?(sub)?(types?|sets?|populations?))?|(sub)?population|subset")
CELL_LINE = re.compile(r"cell ?line( name)?")
NO_CELL_LINE = re.compile(r"-*|no|none|n/?a|not applicable|primary.*", re.IGNORECASE)
GENERAL = ("source_name", "tissue")
STANDARD = {
    "donor": re.compile(r"(donor|subject|individual|patient|participant)( ?(id|number|code))?"),
    "disease": re.compile(r"disease( ?(state|status))?|diagnosis"),
}


def propose_sheet(samples: pd.DataFrame, series: str, tree: CellTypeTree) -> pd.DataFrame:
    """`cell_type` is a name in the tree or, where none is certain, GEO's own words. `proposed` says which."""
    keys = {column: re.sub(r"[\W_]+", " ", column).strip() for column in samples}
    specific = [column for column, key in keys.items() if CELL_TYPE.fullmatch(key)]
    general = [column for column in GENERAL if column in samples]
    lines = [column for column, key in keys.items() if CELL_LINE.fullmatch(key)]
    proposals = [
        ("cell line", "yes")
        if any(_is_cell_line(text, tree) for text in _texts(row, lines))
        else _propose(_texts(row, specific), _texts(row, general), row.get("title", ""), tree)
        for row in samples.to_dict("records")
    ]
    sheet = pd.DataFrame(proposals, samples.index, ["cell_type", "proposed"])
    for name, pattern in STANDARD.items():
        if source := next((column for column, key in keys.items() if pattern.fullmatch(key)), None):
            sheet[name] = samples[source]
    sheet = sheet.assign(study=series, gsm=samples.index)
    rest = samples.drop(columns=list(STANDARD), errors="ignore")
    return sheet.join(rest.rename(columns={column: f"{column} (GEO)" for column in sheet}))


def _texts(row: dict[str, str], columns: list[str]) -> list[str]:
    return [row[column] for column in columns if row[column]]


def _propose(specific: list[str], general: list[str], title: str, tree: CellTypeTree) -> tuple[str, str]:
    types = {text: match_label(text, tree) for text in (*specific, *general)}
    found = {name for name in types.values() if name}
    # Blood or PBMC beside other cells is only where they came from.
    found = {name for name in found if "mixture" not in tree.path(name)} or found & {"PBMC"} or found
    # A title may narrow a type, but is no proof of one: M1 is as often a patient as a macrophage.
    titled = match_label(title, tree)
    if titled and found and all(tree.covers(name, titled) for name in found):
        found.add(titled)
    narrowest = next((name for name in found if all(tree.covers(other, name) for other in found)), None)
    if unread := [text for text in specific if types[text] is None]:
        return unread[0], "no"
    if narrowest is None:
        disputed = [text for text, name in types.items() if name in found]
        return " or ".join(disputed) or next(iter(types), ""), "no"
    # Without a field for the cell type, the source may be the starting material of a sort or a culture.
    others = [text for text in (*general, title) if not specific and _speaks_of_others(text, narrowest, tree)]
    if others:
        return f"{narrowest} or {others[0]}", "no"
    return narrowest, "yes"


def _is_cell_line(text: str, tree: CellTypeTree) -> bool:
    """Submitters also use the field for primary cells."""
    name = match_label(text, tree)
    return not NO_CELL_LINE.fullmatch(text) and name in (None, "cell line")


def _speaks_of_others(text: str, name: str, tree: CellTypeTree) -> bool:
    matched = match_label(text, tree)
    named = [matched] if matched else named_types(text, tree)
    named = [other for other in named if "mixture" not in tree.path(other)]
    return any(not tree.covers(other, name) and not tree.covers(name, other) for other in named)
