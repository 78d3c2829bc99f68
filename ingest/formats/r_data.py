"""R's .RData and .rds files that hold one matrix or data frame."""

import warnings

import pandas as pd

from cellbasis.core.errors import InputError, listing
from cellbasis.ingest.formats.format import TableFormat
from cellbasis.ingest.text.files import File, damage_reported

WORKSPACE = (b"RDX2\n", b"RDX3\n", b"RDA2\n", b"RDA3\n")
SINGLE_OBJECT = (b"X\n\0\0\0", b"A\n2\n", b"A\n3\n")


def read(file: File) -> pd.DataFrame:
    import rdata

    is_workspace = file.head.startswith(WORKSPACE)
    with damage_reported(file.name, "R data"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about classes and encodings, of objects that may not be used
        parsed = rdata.parser.parse_data(file.content(), extension=".rda" if is_workspace else ".rds")
        content = rdata.conversion.convert(parsed, default_encoding="utf-8")
        objects = content if isinstance(content, dict) else {"": content}
        tables = {name: table for name, held in objects.items() if (table := _as_frame(held)) is not None}
    if len(tables) != 1:
        held = f"several tables ({listing(tables)})" if tables else "no data frame, and no matrix with dimnames"
        raise InputError(f"{file.name} holds {held}. Save the one matrix by itself, with saveRDS().")
    return next(iter(tables.values()))


def _as_frame(held: object) -> pd.DataFrame | None:
    import xarray

    if isinstance(held, xarray.DataArray) and held.ndim == 2 and len(held.coords) == 2:
        rows, columns = (held.coords[axis].values.tolist() for axis in held.dims)
        return pd.DataFrame(held.values, index=rows, columns=columns)
    return held if isinstance(held, pd.DataFrame) else None


FORMAT = TableFormat("R data", lambda file: file.head.startswith(WORKSPACE + SINGLE_OBJECT), read)
