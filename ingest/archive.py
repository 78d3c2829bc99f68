"""Our own zip files, read as input: within limits, and with one clear error for whatever is wrong inside."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cellbasis.core.messages import CellbasisError, InputError
from cellbasis.ingest.limits import MAX_BYTES
from cellbasis.ingest.text.numbers import guarded

MAX_EXPANSION = 20
"""Times the whole file's size that a part may unpack to. Ours stay below 10, and parsed JSON grows 25 times more."""
EXPANSION_FREE_BYTES = 4 * 2**20

# Whatever decoding a part, or building an object from what it holds, can raise.
FAULTS = (
    OSError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class Archive:
    name: str
    size: int
    zip: zipfile.ZipFile

    def __contains__(self, part: str) -> bool:
        return part in self.zip.namelist()

    def read(self, part: str) -> bytes:
        entry = self.zip.getinfo(part)
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{part} is compressed in another way")
        if entry.file_size > min(MAX_BYTES, EXPANSION_FREE_BYTES + MAX_EXPANSION * self.size):
            raise InputError(
                f"{part} in {self.name} unpacks to {entry.file_size / 1e6:,.0f} MB, which is past the limit for a file "
                "of this size. Export it again."
            )
        with self.zip.open(entry) as content:
            return content.read(entry.file_size + 1)  # with no size, it would unpack past what the entry declares

    def json(self, part: str) -> Any:
        return json.loads(self.read(part))


@contextmanager
def open_archive(path: Path, kind: str) -> Iterator[Archive]:
    """Build objects from the parts inside the block, where any fault becomes "… is not a whole `kind`"."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with zipfile.ZipFile(path) as opened:
            yield Archive(path.name, path.stat().st_size, opened)
    except CellbasisError:
        raise
    except FAULTS as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"{path.name} is not a whole {kind} ({cause[:200]}). Export it again.") from error


def readable_copy(table: pd.DataFrame) -> str:
    """A table as TSV for people, in which no name is a formula to a spreadsheet."""
    return str(table.rename(index=guarded, columns=guarded).to_csv(sep="\t", lineterminator="\n"))
