"""Derive the table of GenBank and RefSeq accessions from Bioconductor's copy of NCBI Gene.

    apt-get install r-bioc-org.hs.eg.db
    python scripts/make_accession_table.py /usr/lib/R/site-library/org.Hs.eg.db/extdata/org.Hs.eg.sqlite

core/data/genes_NOTICE.txt credits the source.
"""

import argparse
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pyarrow as pa

TARGET = Path(__file__).resolve().parent.parent / "core" / "data" / "accessions.arrow"
TRANSCRIPT = r"N[MR]_\d+|[A-Z]\d{5}|[A-Z]{2}\d{6}"
"""Curated RefSeq and GenBank records. Proteins and predicted transcripts are left out."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("database", type=Path)
    query = "SELECT DISTINCT accession, CAST(gene_id AS INTEGER) AS entrez FROM accessions JOIN genes USING (_id)"
    with closing(sqlite3.connect(parser.parse_args().database)) as database:
        pairs = pd.read_sql(query, database)
    pairs = pairs[pairs["accession"].str.fullmatch(TRANSCRIPT)]
    pairs = pairs.drop_duplicates("accession", keep=False).sort_values("accession")
    by_gene = pairs.groupby("entrez")["accession"].agg("|".join)
    table = pa.table({"entrez": by_gene.index.astype(str).tolist(), "accessions": by_gene.tolist()})
    options = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 19))
    with pa.ipc.new_file(TARGET, table.schema, options=options) as writer:
        writer.write_table(table)
    print(f"{len(pairs):,} accessions of {len(table):,} genes")


if __name__ == "__main__":
    main()
