"""A file's bytes and lines, decompressed and decoded, within the limits."""

import bz2
import gzip
import io
import lzma
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np
import pyarrow as pa

from cellbasis.core.errors import CellbasisError, InputError
from cellbasis.ingest import limits

COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda raw: io.BufferedReader(pa.CompressedInputStream(raw, "zstd")),
}
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xff\xfe"
HEAD_BYTES = 2**16
BLOCK_BYTES = 2**18
KEPT_BYTES = 2**25
KEPT_DECOMPRESSED_BYTES = 2**28
"""A file up to these sizes is read only once. Of a larger one, this much shows its encoding."""


def source_name(source: object) -> str:
    """What messages call a source. Never a whole path, which may be a server's."""
    return (Path(source).name or "The folder") if isinstance(source, str | PathLike) else type(source).__name__


@contextmanager
def damage_reported(name: str, kind: str) -> Iterator[None]:
    """Around another library's parser, which may raise anything on a damaged file."""
    try:
        yield
    except (CellbasisError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in a Rust parser is no Exception
        raise InputError(f"{name} cannot be read as {kind}: it is damaged or truncated. Save it again.") from error


@dataclass(frozen=True)
class _Survey:
    line_count: int
    encoding: str
    content: bytes | None


@dataclass(frozen=True)
class File:
    """
    Attributes:
        stand_in: Bytes to read in place of the file's own.
    """

    path: Path
    stand_in: bytes | None = field(default=None, repr=False)

    @cached_property
    def name(self) -> str:
        return source_name(self.path)

    @cached_property
    def head(self) -> bytes:
        """The first bytes, decompressed."""
        with self.open() as stream:
            return stream.read(HEAD_BYTES)

    @cached_property
    def is_compressed(self) -> bool:
        with self.path.open("rb") as raw:
            return raw.read(8).startswith(tuple(COMPRESSIONS))

    @cached_property
    def first_lines(self) -> list[str]:
        """The first few lines that are not blank, as ASCII: enough to tell a format by."""
        lines = self.head.replace(b"\0", b"").lstrip(BYTE_ORDER_MARKS).splitlines()[:100]
        texts = (line.decode("ascii", "replace").strip() for line in lines)
        return list(filter(None, texts))

    @property
    def line_count(self) -> int:
        return self._survey.line_count

    @property
    def notes(self) -> tuple[str, ...]:
        """Of a text file. Bytes that are no Unicode could be of many encodings, so the user must hear of the guess."""
        if self._survey.encoding.startswith("utf"):
            return ()
        return (f"{self.name} is not Unicode, so it was read as Windows-1252. If names look wrong, save it as UTF-8.",)

    def content(self, limit: int | None = None) -> bytes:
        return b"".join(self._blocks(limit or limits.MAX_WHOLE_BYTES))

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line's number and text, without its ending."""
        survey = self._survey
        with (
            self.open() if survey.content is None else io.BytesIO(survey.content) as stream,
            io.TextIOWrapper(stream, survey.encoding) as text,
        ):
            try:
                for number, line in enumerate(text, 1):
                    if "\0" in line:
                        raise self._not_text()
                    yield number, unicodedata.normalize("NFC", line.rstrip("\n").lstrip("\ufeff"))
            except UnicodeError as error:
                raise self._not_text() from error

    @cached_property
    def _survey(self) -> _Survey:
        size = feeds = returns = unbroken = 0
        kept = io.BytesIO()
        for block in self._blocks(limits.MAX_BYTES):
            size += len(block)
            feeds += _count(block, b"\n")
            returns += _count(block, b"\r")
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
            limits.require_within(self.name, unbroken, limits.MAX_LINE_BYTES, "bytes in a line")
            if size <= (KEPT_DECOMPRESSED_BYTES if self.is_compressed else KEPT_BYTES):
                kept.write(block)
        content = kept.getvalue()
        # With no sample to judge the language by, the first encoding that decodes everything wins.
        match = charset_normalizer.from_bytes(
            content, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False
        ).best()
        if match is None:
            raise self._not_text()
        return _Survey(max(feeds, returns) + 1, match.encoding, content if size == len(content) else None)

    def _blocks(self, limit: int) -> Iterator[bytes]:
        with self.open() as stream:
            packed, size = len(self.stand_in or b"") or self.path.stat().st_size, 0
            limits.require_within(self.name, packed, limit, "bytes")
            while block := stream.read(BLOCK_BYTES):
                size += len(block)
                limits.require_within(self.name, size, limit, "bytes once decompressed")
                if size > limits.EXPANSION_FREE_BYTES:
                    what = "times its size when decompressed"
                    limits.require_within(self.name, size // packed, limits.MAX_EXPANSION, what)
                yield block

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, decompressed. Whoever reads it keeps to the limits."""
        if self.stand_in is not None:
            yield io.BytesIO(self.stand_in)
            return
        try:
            if not self.path.is_file():
                problem = "is not a file" if self.path.exists() else "does not exist"
                raise InputError(f"{self.name} {problem}. Check the path.")
            with self.path.open("rb") as raw, decompressed(raw) as stream:
                yield stream
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            if isinstance(error, OSError) and error.strerror:
                raise InputError(f"{self.name} cannot be read: {error.strerror}.") from error
            raise InputError(f"{self.name} is truncated or damaged. Download or copy it again.") from error

    def _not_text(self) -> InputError:
        return InputError(
            f"{self.name} is neither readable text nor a known format. Save it as UTF-8 text, xlsx or Parquet."
        )


def decompressed(raw: "io.BufferedReader[Any]") -> IO[bytes]:
    """The stream itself, unless it starts as a compressed one does."""
    magic = raw.peek(8)
    return next((codec(raw) for start, codec in COMPRESSIONS.items() if magic.startswith(start)), raw)


def _count(block: bytes, character: bytes) -> int:
    """Five times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character))) if character in block else 0


def open_file(path: str | PathLike[str]) -> File:
    """The file, unless it is empty or a web page."""
    file = File(Path(path))
    if not file.head.strip(BYTE_ORDER_MARKS + b"\0 \t\r\n"):
        raise InputError(f"{file.name} is empty. Save or download it again.")
    start = "".join(file.first_lines[:1]).lower()
    if start.startswith(("<!doctype", "<html", "<head", "<body", "<?xml", "<!--", "<meta", "<script", "<table")):
        raise InputError(f"{file.name} is a web page (HTML or XML), not data. Download the raw file itself.")
    if start.startswith("version https://git-lfs"):
        raise InputError(f"{file.name} is a Git LFS pointer, not data. Fetch the file with `git lfs pull`.")
    return file
