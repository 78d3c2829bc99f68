"""Bioconductor's containers, each as its assays and what it says of its genes and samples."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import pandas as pd

from cellbasis.core.errors import InputError, listing
from cellbasis.core.genes import GeneTable
from cellbasis.core.options import Unit
from cellbasis.ingest.formats.h5ad import matrix_from_anndata
from cellbasis.ingest.formats.r.tables import data_frame, dense, dimension_names, is_data_frame, matrix_values
from cellbasis.ingest.formats.r.values import RValue
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.identifiers import gene_share
from cellbasis.ingest.reading.probes import annotation_columns, probe_genes
from cellbasis.ingest.text.frames import cell_text
from cellbasis.ingest.text.header import plain_name
from cellbasis.ingest.text.numeric_table import Matrix, matrix_from_frame

ASSAY_UNITS: dict[str, Unit] = {
    **dict.fromkeys(("tpm", "abundance", "tpmunstrand"), "tpm"),
    **dict.fromkeys(("counts", "rawcounts", "unstranded"), "counts"),
    **dict.fromkeys(("fpkm", "rpkm", "fpkmunstrand"), "fpkm"),
    "cpm": "cpm",
}
"""The names that tools give their assays, the preferred first."""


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
        values, rows, columns = self._named_values(self.assays[assay])
        if values is None:
            raise InputError(
                f"The assay {assay} of {name} is no matrix, or keeps its values in another file. Make it one with "
                "as.matrix(), and save it again."
            )
        samples = _as_text(self.samples).reset_index(drop=True).reindex(range(len(columns))).set_axis(columns)
        genes = _as_text(self.genes.iloc[:, annotation_columns(list(self.genes.columns))])
        genes = genes.reset_index(drop=True).reindex(range(len(rows))).set_axis(rows)
        note = f"Read the {self.kind}'s {assay}" + (f", of {listing(self.assays, 8)}." if len(self.assays) > 1 else ".")
        if options.sum_by or self.kind == "SingleCellExperiment":
            matrix = matrix_from_anndata(name, _as_anndata(values, genes, samples), options)
            return replace(matrix, notes=(note, *matrix.notes))
        matrix = matrix_from_frame(name, pd.DataFrame(dense(values, name), rows, columns, copy=False))
        unit = None if options.unit else ASSAY_UNITS.get(plain_name(assay))
        matrix = replace(matrix, samples=samples, platform=self.platform, unit=unit, genes_in_rows=True, notes=(note,))
        if genes.empty:
            return matrix
        if self.kind == "ExpressionSet" and gene_share(rows, GeneTable.builtin()) < 0.5:
            probes = probe_genes(genes.reset_index(names="probe", allow_duplicates=True))
            return replace(matrix, annotation=probes if (probes != "").any() else None)
        return replace(matrix, labels=[*matrix.labels, *((column, cells.tolist()) for column, cells in genes.items())])

    def _chosen_assay(self, options: ReadOptions) -> str:
        """The one of the declared unit, or else the preferred one. Single cells are summed from their counts."""
        are_cells = options.sum_by or self.kind == "SingleCellExperiment"
        wanted = "counts" if are_cells or options.unit == "umi" else options.unit
        named = {plain_name(assay): assay for assay in self.assays}
        fitting = (named[name] for name, unit in ASSAY_UNITS.items() if name in named and wanted in (None, unit))
        return next(fitting, next(iter(self.assays)))

    def _named_values(self, assay: RValue) -> tuple[Any, list[str], list[str]]:
        """Names that the container keeps win over the assay's. Where there are none, numbers stand in."""
        if is_data_frame(assay):
            table = data_frame(assay)
            values, rows, columns = table.to_numpy(), _index_names(table), list(table.columns)
        else:
            values = matrix_values(assay)
            rows, columns = dimension_names(assay)
        height, width = (0, 0) if values is None else values.shape
        rows = self.gene_names or rows or _index_names(self.genes) or [str(at + 1) for at in range(height)]
        columns = _index_names(self.samples) or columns or [str(at + 1) for at in range(width)]
        return values, rows, columns


def as_experiment(value: RValue) -> Experiment | None:
    """Containers are known by their parts, so that classes built on them are read too."""
    kind = next(iter(value.classes), "list")
    if value.attribute("assays") and value.attribute("colData"):
        experiment = _summarized_experiment(value, kind)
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
    # Before Bioconductor 3.10, the assays were in a reference class.
    assays = value["assays"]["data"] or value["assays"][".xData"][".->data"] or value["assays"][".xData"]["data"]
    ranges = value["rowRanges"]
    names = value["NAMES"] or ranges["ranges"]["NAMES"] or ranges["partitioning"]["NAMES"]
    genes = data_frame((ranges or value)["elementMetadata"])
    return Experiment(kind, assays["listData"].members, genes, data_frame(value["colData"]), names.texts())


def _index_names(table: pd.DataFrame) -> list[str]:
    return [] if isinstance(table.index, pd.RangeIndex) else table.index.tolist()


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[:, ~table.columns.duplicated()].map(cell_text).astype(str)


def _as_anndata(values: Any, genes: pd.DataFrame, cells: pd.DataFrame) -> SimpleNamespace:
    """As much of AnnData as summing its cells needs."""
    parts = {"X": values.T, "obs": cells, "obs_names": cells.index, "var": genes, "layers": {}, "uns": {}}
    return SimpleNamespace(**parts, n_obs=len(cells), n_vars=len(genes), raw=None, isbacked=False)
