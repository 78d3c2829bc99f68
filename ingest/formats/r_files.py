"""R's .rds and .RData files: finding the table, or the container of Bioconductor or Seurat, that is meant."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress

import numpy as np
import pandas as pd

from cellbasis.core.messages import CellbasisError, InputError, Note, listing
from cellbasis.core.options import Unit
from cellbasis.ingest import limits
from cellbasis.ingest.formats import cells
from cellbasis.ingest.formats.r_objects import (
    RValue,
    as_frame,
    data_frame,
    dimension_names,
    is_data_frame,
    is_table,
    matrix_entries,
    matrix_shape,
    table_values,
)
from cellbasis.ingest.formats.tables import no_such_table, several_tables
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.identifiers import gene_columns
from cellbasis.ingest.text.files import KEPT_BYTES, File
from cellbasis.ingest.text.matrix import Matrix, RawTable, raw_frame
from cellbasis.ingest.text.rows import plain_name

WORKSPACE = (b"RDX2\n", b"RDX3\n", b"RDA2\n", b"RDA3\n", b"RDB2\n", b"RDB3\n")
SINGLE_OBJECT = (b"X\n\0\0\0", b"A\n2\n", b"A\n3\n", b"B\n\2\0\0\0", b"B\n\3\0\0\0")
CURE = "Save one matrix with row and column names by itself, with saveRDS()."
ASSAY_UNITS: dict[str, Unit] = {
    **dict.fromkeys(("tpm", "abundance", "tpmunstrand"), "tpm"),
    **dict.fromkeys(("counts", "rawcounts", "unstranded"), "counts"),
    **dict.fromkeys(("fpkm", "rpkm", "fpkmunstrand"), "fpkm"),
    "cpm": "cpm",
}
"""The names that tools give their assays, the preferred first."""
RNA_EXPERIMENTS = ("rna", "geneexpression")


@dataclass(frozen=True, eq=False)
class Experiment:
    """
    Attributes:
        kind: Its class in R.
        assays: Genes × samples, by name, the main one first.
        gene_names: Where the container keeps them apart from its assays.
    """

    kind: str
    assays: dict[str, RValue]
    genes: pd.DataFrame
    samples: pd.DataFrame
    gene_names: list[str] = field(default_factory=list)
    platform: str | None = None

    def matrix(self, name: str, options: ReadOptions) -> Matrix:
        assay = self._chosen_assay(options)
        rows, columns = self._names(self.assays[assay], f"The assay {assay} of {name}")
        samples = cells.as_text(self.samples).reset_index(drop=True).reindex(range(len(columns))).set_axis(columns)
        genes = cells.as_text(self.genes.iloc[:, gene_columns(list(self.genes.columns))])
        genes = genes.reset_index(drop=True).reindex(range(len(rows))).set_axis(rows)
        template = "Read the {container}'s {assay}" + (", of {assays:8}." if len(self.assays) > 1 else ".")
        note = Note("assay", template, container=self.kind, assay=assay, assays=self.assays)
        if self._holds_cells(options):
            if kinds := next((column for column in ("Type", "feature_type") if column in self.genes), None):
                genes["feature_type"] = self.genes[kinds].tolist()
            return cells.summed(name, samples, [self._layer(assay, genes, name)], options, note)
        raw = raw_frame(name, pd.DataFrame(table_values(self.assays[assay], name), rows, columns, copy=False))
        matrix = raw.parse(list(range(1, len(raw.names))), [0])
        unit = None if options.unit else ASSAY_UNITS.get(plain_name(assay))
        matrix = replace(matrix, samples=samples, platform=self.platform, unit=unit, genes_in_rows=True, notes=(note,))
        if self.kind == "ExpressionSet":
            return replace(matrix, probes=[["probe", *genes.columns], *genes.itertuples(name=None)])
        return replace(matrix, labels=[*matrix.labels, *((column, texts.tolist()) for column, texts in genes.items())])

    def _chosen_assay(self, options: ReadOptions) -> str:
        """The one of the declared unit, or else the preferred one. Single cells are summed from their counts."""
        wanted = "counts" if self._holds_cells(options) or options.unit == "umi" else options.unit
        named = {plain_name(assay): assay for assay in self.assays}
        fitting = (named[name] for name, unit in ASSAY_UNITS.items() if name in named and wanted in (None, unit))
        return next(fitting, next(iter(self.assays)))

    def _holds_cells(self, options: ReadOptions) -> bool:
        return bool(options.sum_by) or self.kind in ("SingleCellExperiment", "SpatialExperiment", "Seurat", "matrix")

    def _layer(self, assay: str, genes: pd.DataFrame, name: str) -> cells.Layer:
        if is_data_frame(table := self.assays[assay]):
            return cells.Layer(genes, partial(cells.entries_of, table_values(table, name), cells_in_rows=False))
        return cells.Layer(genes, partial(matrix_entries, table), 2 if assay == "logcounts" else None)

    def _names(self, assay: RValue, what: str) -> tuple[list[str], list[str]]:
        """Names that the container keeps win over the assay's. Where there are none, numbers stand in."""
        table = data_frame(assay)
        height, width = table.shape if is_data_frame(assay) else _shape(assay, what)
        rows, columns = (_index_names(table), list(table.columns)) if is_data_frame(assay) else dimension_names(assay)
        rows = self.gene_names or rows or _index_names(self.genes) or [str(at + 1) for at in range(height)]
        return rows, _index_names(self.samples) or columns or [str(at + 1) for at in range(width)]


@dataclass(frozen=True, eq=False)
class Seurat(Experiment):
    """Each assay has counts, or else normalised data. Since Seurat 5, those may be split into a layer a sample."""

    def _names(self, assay: RValue, what: str) -> tuple[list[str], list[str]]:
        rows = (dimension_names(assay[part])[0] for part in ("features", "counts", "data"))
        return next(filter(None, rows)), _index_names(self.samples)

    def _layer(self, assay: str, genes: pd.DataFrame, name: str) -> cells.Layer:
        whole, what = self.assays[assay], f"The assay {assay} of {name}"
        slots = {kind: whole[kind] for kind in ("counts", "data") if all(dimension_names(whole[kind]))}
        layers = whole["layers"].members or slots
        kind = "counts" if any(key.startswith("counts") for key in layers) else "data"
        chosen = [key for key in layers if key.startswith(kind)]
        if not chosen:
            raise InputError(f"{what} has only scaled values, which cannot be summed. Save it with its counts.")

        def entries() -> cells.Entries:
            for key in chosen:
                _shape(layers[key], what)
                rows, columns = dimension_names(layers[key])
                if whole["layers"]:
                    rows, columns = (_marked(whole[part], key) for part in ("features", "cells"))
                cell, gene = self.samples.index.get_indexer(columns), genes.index.get_indexer(rows)
                yield from ((cell[at], gene[row], values) for at, row, values in matrix_entries(layers[key]))

        return cells.Layer(genes, entries)


def _marked(table: RValue, layer: str) -> list[str]:
    """The genes or cells of a layer, from the table of TRUE and FALSE in which Seurat 5 keeps them."""
    names, layers = dimension_names(table)
    return list(compress(names, np.reshape(table.sliceable()[:], (len(layers), -1))[layers.index(layer)]))


def _shape(assay: RValue, what: str) -> tuple[int, int]:
    if shape := matrix_shape(assay):
        return shape
    raise InputError(f"{what} is no matrix, or keeps its values in another file. Make it one, and save it again.")


def as_experiment(value: RValue) -> Experiment | None:
    """Containers are known by their parts, so that classes built on them are read too."""
    kind = next(iter(value.classes), "list")
    if value.attribute("assays") and value.attribute("colData"):
        experiment = _summarized_experiment(value, kind)
    elif value.attribute("assays") and value.attribute("meta.data"):
        # The active assay may hold corrected values, of a few genes.
        assays = dict(sorted(value["assays"].members.items(), key=lambda assay: assay[0] != "RNA"))
        described = data_frame(value["meta.data"]).assign(ident=value["active.ident"].texts())
        experiment = Seurat("Seurat", assays, pd.DataFrame(), described)
    elif value.attribute("assayData"):
        assays = dict(sorted(value["assayData"].members.items(), key=lambda assay: assay[0] != "exprs"))
        genes, samples = (data_frame(value[part]["data"]) for part in ("featureData", "phenoData"))
        platform = next((text for text in value["annotation"].texts() if text), None)
        experiment = Experiment("ExpressionSet", assays, genes, samples, platform=platform)
    elif is_data_frame(value):
        return None
    elif kind == "DGEList" or value["countsFromAbundance"]:
        assays = {assay: value[assay] for assay in ("counts", "abundance") if value[assay]}
        kind = "tximport list" if kind == "list" else kind
        experiment = Experiment(kind, assays, data_frame(value["genes"]), data_frame(value["samples"]))
    elif kind in ("EList", "EListRaw"):
        experiment = Experiment(kind, {"E": value["E"]}, data_frame(value["genes"]), data_frame(value["targets"]))
    else:
        return None
    return experiment if experiment.assays else None


def _summarized_experiment(value: RValue, kind: str) -> Experiment:
    samples, others = data_frame(value["colData"]), value["int_colData"]["listData"]["altExps"]["listData"].members
    if value["int_colData"] and "Barcode" in samples and not _index_names(samples):  # as DropletUtils leaves cells
        samples = samples.set_axis(samples["Barcode"].tolist())
    # The main experiment of single cells may be their antibodies, or corrected values of a few genes.
    value = next((other["se"] for name, other in others.items() if plain_name(name) in RNA_EXPERIMENTS), value)
    # Before Bioconductor 3.10, the assays were in a reference class.
    assays = value["assays"]["data"] or value["assays"][".xData"][".->data"] or value["assays"][".xData"]["data"]
    ranges = value["rowRanges"]
    names = value["NAMES"] or ranges["ranges"]["NAMES"] or ranges["partitioning"]["NAMES"]
    genes = data_frame((ranges or value)["elementMetadata"])
    return Experiment(kind, assays["listData"].members, genes, samples, names.texts())


def _index_names(table: pd.DataFrame) -> list[str]:
    return [] if isinstance(table.index, pd.RangeIndex) else table.index.tolist()


def recognises(file: File) -> bool:
    return file.head.startswith(WORKSPACE + SINGLE_OBJECT)


def read_matrix(file: File, options: ReadOptions) -> Matrix | RawTable:
    with _opened(file) as tables:
        content = _chosen(file.name, tables, options.table_name)
        if isinstance(content, RValue) and matrix_shape(content) and _is_of_cells(content, options):
            content = Experiment("matrix", {"values": content}, pd.DataFrame(), pd.DataFrame())
        if isinstance(content, Experiment):
            return content.matrix(file.name, replace(options, table_name=None))
        return raw_frame(file.name, as_frame(content, file.name))


def _is_of_cells(matrix: RValue, options: ReadOptions) -> bool:
    return matrix.kind == "S4" and (bool(options.sum_by) or cells.are_barcodes(dimension_names(matrix)[1]))


def read_table(file: File) -> pd.DataFrame:
    """Given as a sheet, an experiment stands for its samples' data, and a lone data frame wins over matrices."""
    with _opened(file) as tables:
        frames = {
            name: table for name, table in tables.items() if not isinstance(table, RValue) or is_data_frame(table)
        }
        content = _chosen(file.name, frames or tables, None)
        return content.samples if isinstance(content, Experiment) else as_frame(content, file.name)


def _tables(file: File, whole: RValue) -> dict[str, Experiment | RValue]:
    """By their names in a workspace, or in a list such as GEOquery gives."""
    values = whole.members if file.head.startswith(WORKSPACE) else {"": whole}
    found: dict[str, Experiment | RValue] = {}
    for name, value in values.items():
        inside = {name: value} if as_experiment(value) or is_table(value) else value.members
        for inner, member in inside.items():
            if content := as_experiment(member) or (member if is_table(member) else None):
                found[name if member is value else f"{name}${inner}".lstrip("$")] = content
    if not found:
        classes = dict.fromkeys(kind for value in values.values() for kind in value.classes[:1])
        only = f", only objects of the class {listing(classes)}" if classes else ""
        raise InputError(f"{file.name} holds no data frame, and no matrix with row and column names{only}. {CURE}")
    return found


def _chosen(name: str, tables: dict[str, Experiment | RValue], wanted: str | None) -> Experiment | RValue:
    """The table or assay of that name. With none: the one experiment, or else the one table."""
    experiments = {key: table for key, table in tables.items() if isinstance(table, Experiment)}
    if wanted is None:
        outer = {key: table for key, table in tables.items() if "$" not in key} or tables
        candidates = [key for key in outer if key in experiments] or list(outer)
        if len(candidates) > 1:
            raise several_tables(name, f"several tables ({listing(candidates, 20)})")
        return tables[candidates[0]]
    named = tables | {
        f"{key}${assay}".lstrip("$"): replace(experiment, assays={assay: values})
        for key, experiment in experiments.items()
        for assay, values in experiment.assays.items()
    }
    fitting = [wanted] if wanted in named else [key for key in named if key.endswith(f"${wanted}")]
    if len(fitting) != 1:
        raise no_such_table(name, wanted, list(filter(None, named)))
    return named[fitting[0]]


@contextmanager
def _opened(file: File) -> Iterator[dict[str, Experiment | RValue]]:
    """R can save anything, so a file that cannot be parsed may well be intact."""
    from cellbasis.ingest.formats.r_parser import parse

    try:
        with warnings.catch_warnings(), tempfile.SpooledTemporaryFile(KEPT_BYTES) as unpacked:
            warnings.simplefilter("ignore")
            for block in file.blocks(limits.MAX_STREAMED_BYTES):
                unpacked.write(block)
            yield _tables(file, RValue(parse(unpacked, is_workspace=file.head.startswith(WORKSPACE))))
    except CellbasisError:
        raise
    except EOFError as error:
        raise InputError(f"{file.name} is truncated. Save or copy it again.") from error
    except OSError as error:
        raise InputError(f"{file.name} cannot be unpacked into a temporary file: {error.strerror}.") from error
    except Exception as error:
        raise InputError(f"{file.name} holds an R object that cellbasis cannot read. {CURE}") from error
