"""What a file's name says of its format. This module imports nothing heavy, so that the command line can."""

from pathlib import Path

from cellbasis.core.errors import InputError

TAB_SEPARATED = ("", ".tsv", ".txt", ".tab")
TABLE_SUFFIXES = (*TAB_SEPARATED, ".csv", ".xlsx", ".json", ".parquet", ".rds")
COMPRESSIONS = (".gz", ".bz2", ".xz")


def table_suffixes(path: Path) -> tuple[str, str]:
    """The suffixes of the format and of any compression. Refuses a name that promises what is not written."""
    name = Path(path.name.lower())
    compression = name.suffix if name.suffix in COMPRESSIONS else ""
    format = Path(name.stem).suffix if compression else name.suffix
    if format not in TABLE_SUFFIXES:
        raise InputError(
            f"A table cannot be saved as {path.name}. End its name in .tsv, .csv, .xlsx, .json, .parquet or .rds."
        )
    return format, compression
