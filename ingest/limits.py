"""How large an input may be. Each limit is checked before the memory that it guards is taken."""

from cellbasis.core.messages import InputError

MAX_BYTES = 8 * 2**30
"""Of a file, once decompressed."""
MAX_STREAMED_BYTES = 64 * 2**30
"""Of an HDF5 or R file, whose large arrays are read a block at a time."""
MAX_WHOLE_BYTES = 2**30
"""Of what is held in memory whole: a workbook once decompressed, or all but the large arrays of an HDF5 or R file."""
MAX_JSON_BYTES = 256 * 2**20
MAX_EXPANSION = 250
"""Times its compressed size that a file past `EXPANSION_FREE_BYTES` may grow. Real tables stay below 50."""
EXPANSION_FREE_BYTES = 128 * 2**20
MAX_LINE_BYTES = 32 * 2**20
MAX_ROWS = 2_000_000
MAX_COLUMNS = 500_000
MAX_VALUES = 1_000_000_000
MAX_TEXT_CELLS = 50_000_000
"""Of a workbook, or of a table that is kept as text."""
MAX_CELL_TYPES = 500
MAX_FOLDER_ENTRIES = 500_000


def require_within(name: str, amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise InputError(f"{name} is past the limit of {limit:,} {what}. Split it, or leave out what is not needed.")


def require_shape(name: str, rows: int, columns: int) -> None:
    require_within(name, rows, MAX_ROWS, "rows")
    require_within(name, columns, MAX_COLUMNS, "columns")
    require_within(name, rows * columns, MAX_VALUES, "values")
