"""Apache Parquet."""

import io

import pandas as pd

from cellbasis.ingest import limits
from cellbasis.ingest.formats.format import TableFormat
from cellbasis.ingest.text.files import File, damage_reported


def read(file: File) -> pd.DataFrame:
    import pyarrow.parquet

    source = io.BytesIO(file.content()) if file.is_compressed else file.path
    with damage_reported(file.name, "Parquet"), pyarrow.parquet.ParquetFile(source) as parquet:
        about = parquet.metadata
        limits.require_shape(file.name, about.num_rows, about.num_columns)
        size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        limits.require_within(file.name, size, limits.MAX_BYTES, "bytes once decompressed")
        table = parquet.read()
        table.validate(full=True)
        return table.to_pandas(split_blocks=True)


FORMAT = TableFormat("Parquet", lambda file: file.head.startswith(b"PAR1\x15"), read)
