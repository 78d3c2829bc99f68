"""GEO's text files: series matrices, and SOFT files of a family, DataSet, sample or platform."""

import lzma
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from gzip import BadGzipFile
from itertools import islice
from os import PathLike
from typing import IO

import numpy as np
import pandas as pd

from cellbasis.core.biology import SPECIES
from cellbasis.core.messages import InputError, Option, Verb, listing
from cellbasis.ingest import limits
from cellbasis.ingest.options import OTHER_SPECIES_CURE, ReadOptions
from cellbasis.ingest.text.files import File, open_file
from cellbasis.ingest.text.matrix import Matrix, allocate, parse_grid
from cellbasis.ingest.text.rows import Line, Records, grid_below, split_lines

SAMPLE_FIELDS = {
    "title": "title",
    "source_name_ch1": "source_name",
    "description": "description",
    "platform_id": "platform",
    "organism_ch1": "organism",
    "library_strategy": "library_strategy",
}
OTHER_ASSAY = re.compile(
    r"(?i)methylation|genome (binding|variation)|genotyping|protein profiling|non-coding|chip-(chip|seq)|CGH"
)
"""Old series have free-text types, such as "time-course" and "other", so only these rule expression out."""
OTHER_MOLECULES = {"genomic DNA": "genomic DNA, as for methylation", "protein": "protein"}
Fields = defaultdict[str, list[str]]


@dataclass(frozen=True)
class TableSpan:
    """Where a table is. `kind` is series_matrix, dataset, sample or platform, and `owner` is its record's accession."""

    kind: str
    owner: str
    begin: int
    end: int

    @property
    def rows(self) -> int:
        return self.end - self.begin - 2


@dataclass(frozen=True, eq=False)
class GeoFile:
    """
    Attributes:
        fields: The values of each `!Name`, by that name in lower case, such as `series_type`.
        samples: By accession: `SAMPLE_FIELDS` where given, then a column per characteristic. Empty text is missing.
    """

    file: File
    fields: dict[str, list[str]]
    samples: pd.DataFrame
    tables: list[TableSpan]

    @property
    def value_tables(self) -> list[TableSpan]:
        return [table for table in self.tables if table.kind != "platform" and table.rows > 0]

    def values_of(self, *names: str) -> list[str]:
        return list(dict.fromkeys(value for name in names for value in self.fields.get(name, []) if value))

    def require_known_species(self) -> None:
        organisms = self.values_of("sample_organism_ch1", "dataset_sample_organism")
        if organisms and not any(species.scientific_name in organisms for species in SPECIES.values()):
            raise InputError(f"{self.file.name} holds genes of {listing(organisms)}. ", OTHER_SPECIES_CURE)

    def require_expression(self) -> None:
        name = self.file.name
        kinds = self.values_of("series_type", "dataset_type")
        molecules = self.values_of("sample_molecule_ch1")
        is_other_assay = kinds and all(map(OTHER_ASSAY.search, kinds))
        # A SuperSeries lists the kinds of all its parts, so the samples have the last word.
        if is_other_assay or (molecules and set(molecules) <= OTHER_MOLECULES.keys()):
            strategies = self.values_of("sample_library_strategy")
            assays = kinds if is_other_assay else strategies or [OTHER_MOLECULES[kind] for kind in molecules]
            what = listing(assays).lower()
            raise InputError(f"{name} is not gene expression, but {what}. Choose an expression series.")
        if self.values_of("sample_channel_count", "dataset_channel_count") == ["2"]:
            raise InputError(
                f"{name} is from two-channel arrays, whose ratios say nothing of abundance. Use single-channel data."
            )

    def platform_columns(self) -> list[str]:
        return next(self.platform_rows(), [])

    def platform_rows(self) -> Iterator[list[str]]:
        """The header first. Descriptions hold stray quotation marks, and rows often stop short."""
        table = next((table for table in self.tables if table.kind == "platform" and table.rows > 0), None)
        if table is not None:
            limits.require_within(self.file.name, table.rows, limits.MAX_ROWS, "rows")
            yield from (text.split("\t") for _, text in islice(self.file.lines(), table.begin, table.end - 1))


def recognises(file: File) -> bool:
    start = r'"?(!Series_|!Sample_|!series_matrix|\^(DATABASE|SERIES|SAMPLE|PLATFORM|DATASET|Annotation)\b)'
    return bool(file.first_lines and re.match(start, file.first_lines[0]))


def read_geo(path: str | PathLike[str]) -> GeoFile:
    """The records of a GEO file, whether or not it holds values."""
    file = open_file(path)
    if not recognises(file):
        raise InputError(f"{file.name} is not a GEO series matrix or SOFT file. Download it again.")
    return parse(file)


def parse(file: File) -> GeoFile:
    fields: Fields = defaultdict(list)
    records: dict[str, Fields] = {}
    tables, subsets = [], list[Fields]()
    matrix_rows: list[tuple[str, list[str]]] = []
    owner, record = "", Fields(list)
    lines = file.lines()
    for number, line in lines:
        if line.startswith("^"):
            entity, _, owner = (part.strip() for part in line[1:].partition("="))
            record = records.setdefault(owner, Fields(list)) if entity.upper() == "SAMPLE" else Fields(list)
            subsets += [record] if entity.upper() == "SUBSET" else []
        elif begin := re.match(r"!(\w+)_table_begin", line):
            end = next((at for at, text in lines if text.startswith(f"!{begin[1]}_table_end")), None)
            if end is None:
                raise InputError(f"{file.name} is truncated: its table has no end marker. Download it again.")
            if begin[1] != "series":
                tables.append(TableSpan(begin[1], owner, number, end))
        elif entry := re.match(r"!([^\s=]+)(\t| *= ?)(.*)", line):
            key = entry[1].lower()
            values = [_unquoted(cell) for cell in (entry[3].split("\t") if entry[2] == "\t" else [entry[3]])]
            fields[key] += values
            record[key] += values
            matrix_rows += [(key, values)] if entry[2] == "\t" and key.startswith("sample_") else []
        elif described := re.match(r"#(GSM\d+) = Value for GSM\d+: (.*?)(?:; src: (.*))?$", line):
            records[described[1]] = Fields(
                list, sample_title=[described[2]], sample_source_name_ch1=[described[3] or ""]
            )
    if matrix_rows or (not owner and not tables):
        if not tables:
            raise InputError(f"{file.name} is truncated: it ends before its table. Download it again.")
        _add_matrix_samples(records, matrix_rows)
    _add_subset_traits(records, subsets)
    records.pop("", None)
    samples = pd.DataFrame([_described(record) for record in records.values()], index=list(records), dtype=str)
    return GeoFile(file, dict(fields), samples.fillna("").rename_axis("sample"), tables)


def _add_matrix_samples(records: dict[str, Fields], rows: list[tuple[str, list[str]]]) -> None:
    """A series matrix has a row for each field, with a cell for each sample."""
    accessions = next((cells for key, cells in rows if key == "sample_geo_accession"), [])
    for at, accession in enumerate(accessions):
        record = records.setdefault(accession, Fields(list))
        for key, values in rows:
            record[key] += values[at : at + 1]


def _add_subset_traits(records: dict[str, Fields], subsets: list[Fields]) -> None:
    """A DataSet gives characteristics by listing the samples that share each."""
    for subset in subsets:
        trait = f"{''.join(subset['subset_type'])}: {''.join(subset['subset_description'])}"
        for accession in ",".join(subset["subset_sample_id"]).split(","):
            if accession in records:
                records[accession]["sample_characteristics_ch1"].append(trait)


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _described(record: Fields) -> dict[str, str]:
    """Characteristics are ragged across samples, so each cell is read as `key: value` by itself."""
    parts = {column: record[f"sample_{key}"] for key, column in SAMPLE_FIELDS.items() if record[f"sample_{key}"]}
    for trait in filter(None, record["sample_characteristics_ch1"]):
        key, colon, value = trait.partition(":")
        key, value = (key.strip().lower(), value.strip()) if colon and key.strip() else ("characteristics", trait)
        key += " (characteristic)" if key == "sample" or key in SAMPLE_FIELDS.values() else ""
        parts.setdefault(key, []).append("" if value.lower() in ("na", "null") else value)
    return {column: "; ".join(dict.fromkeys(filter(None, values))) for column, values in parts.items()}


def platform_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Up to the end of the first platform's table, or of its record if it has none."""
    is_in_platform = False
    with suppress(EOFError, BadGzipFile, zlib.error, lzma.LZMAError):  # the table then has no end, which parsing finds
        for line in iter(partial(stream.readline, limits.MAX_LINE_BYTES), b""):
            if is_in_platform and line.startswith((b"^SAMPLE", b"^SERIES")):
                return
            yield line
            if line.startswith(b"!platform_table_end"):
                return
            is_in_platform = is_in_platform or line.startswith(b"^PLATFORM")


def read_platform(file: File) -> GeoFile:
    content = bytearray()
    with file.open() as stream:
        for line in platform_lines(stream):
            content += line
            limits.require_within(file.name, len(content), limits.MAX_WHOLE_BYTES, "bytes once decompressed")
    return parse(File(file.path, bytes(content)))


def read(file: File, options: ReadOptions) -> Matrix:
    geo = parse(file)
    geo.require_expression()
    if not options.exact_genes:
        geo.require_known_species()
    tables = geo.value_tables
    if not tables and geo.samples.empty:
        raise InputError(
            f"{file.name} is a platform's annotation, with no expression values. Give it with ",
            Option("annotation"),
            ".",
        )
    if not tables:
        raise InputError(
            f"{file.name} describes {len(geo.samples):,} samples, but its table of values is empty, as is normal for "
            "RNA-seq. Use the series' supplementary file, or fetch its counts with ",
            Verb("geo", tuple(geo.values_of("series_geo_accession")[:1])),
            ".",
        )
    platforms = geo.values_of("sample_platform_id", "dataset_platform")
    if len(platforms) > 1:
        raise InputError(f"{file.name} mixes the platforms {listing(platforms)}. Use the series matrix of one of them.")
    lines = islice(file.lines(), tables[0].begin, tables[0].end - 1)
    matrix = _sample_tables(file, tables) if tables[0].kind == "sample" else _parsed(file.name, tables[0], lines)
    sequenced = "SRA" in geo.values_of("sample_type") or geo.values_of("sample_library_strategy")
    return replace(
        matrix,
        samples=geo.samples,
        platform=platforms[0] if platforms else None,
        unit=None if sequenced or not platforms else "intensity",
        genes_in_rows=True,
        notes=file.notes,
        probes=geo.platform_rows(),
    )


def _sample_tables(file: File, tables: list[TableSpan]) -> Matrix:
    lines, probes, values = file.lines(), pd.Index([]), allocate(file.name, 0, 0)
    for column, table in enumerate(tables):
        next(at for at, _ in lines if at == table.begin)
        matrix = _parsed(file.name, table, islice(lines, table.rows + 1))
        ids = pd.Index(matrix.labels[0][1])
        if not column:
            probes, values = ids, allocate(file.name, len(ids), len(tables))
        rows = np.arange(len(ids)) if ids.equals(probes) else probes.get_indexer(ids) if probes.is_unique else None
        if rows is None or (rows < 0).any():
            raise InputError(f"In {file.name}, {table.owner} has other probes than the rest. Use the series matrix.")
        values[:, column] = np.nan
        values[rows, column] = matrix.values[:, 0]
    return Matrix(file.name, [("ID_REF", probes.tolist())], [table.owner for table in tables], values)


def _parsed(name: str, table: TableSpan, lines: Iterator[Line]) -> Matrix:
    records = Records(name, split_lines(name, lines, "\t"), table.rows + 1)
    names = next(records.rows, (0, ""))[1].rstrip().split("\t")
    wanted = {"sample": "VALUE", "dataset": r"GSM\d+"}.get(table.kind, ".*")
    numeric = [at for at, column in enumerate(names) if at and re.fullmatch(wanted, column, re.IGNORECASE)]
    return parse_grid(
        grid_below(records, names), numeric, [at for at in (0, 1) if at < len(names) and at not in numeric]
    )
