"""An annotation: the gene of each probe or transcript."""

import re
from os import PathLike

import pandas as pd

from cellbasis.core.errors import InputError
from cellbasis.ingest.formats.geo import records as geo_records
from cellbasis.ingest.formats.geo.platforms import platform_genes, read_platform
from cellbasis.ingest.options import Source
from cellbasis.ingest.reading.probes import accession_columns, annotation_columns, probe_genes
from cellbasis.ingest.text.files import open_file, source_name
from cellbasis.ingest.text.header import plain_name
from cellbasis.ingest.text.text_table import read_text_table

ID_COLUMN = re.compile(r"id|idref|(ensembl)?(probe(set)?|transcript(stable)?|tx|target)(id|name)?(version)?")
EXPECTED = (
    "id",
    "probe",
    "probe set id",
    "transcript_id",
    "txname",
    "gene",
    "gene symbol",
    "symbol",
    "gene_id",
    "gb_acc",
)


def read_annotation(source: Source) -> pd.Series:
    """The gene of each probe or transcript, whose id is in upper case. It is empty where there is none, or several."""
    name = source_name(source)
    if isinstance(source, str | PathLike):
        file = open_file(source)
        if geo_records.recognises(file):
            return platform_genes(read_platform(file))
    genes = _from_table(read_text_table(source, expected=EXPECTED, pad=True))
    if genes is None or not (genes != "").any():
        raise InputError(
            f"{name} gives no gene symbols. An annotation needs a column of probe or transcript ids and a column of "
            "genes, named `gene` or `symbol`."
        )
    return genes


def _from_table(table: pd.DataFrame) -> pd.Series | None:
    names = list(table.columns)
    genes = annotation_columns(names)
    others = [at for at in range(len(names)) if at not in genes]
    if len(names) < 2:
        return None
    accessions = [at for at in accession_columns(names) if at]
    if not genes and not accessions:  # a transcript-to-gene table often has no header
        start = int(not names[0] and len(names) > 2)
        pairs = table.iloc[:, start : start + 2]
        return probe_genes(pd.concat([pd.DataFrame([pairs.columns], columns=pairs.columns), pairs]))
    ids = next((at for at in others if ID_COLUMN.fullmatch(plain_name(names[at]))), others[0] if others else 0)
    return probe_genes(table.iloc[:, [ids, *(at for at in genes + accessions if at != ids)]])
