"""A file's bytes and lines, decompressed and decoded, within the limits."""

import bz2
import gzip
import io
import lzma
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from cellbasis.core.errors import CellbasisError, InputError
from cellbasis.ingest import limits

COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
BLOCK_BYTES = 2**16
KEPT_BYTES = 2**26
"""A file up to this size is decompressed only once."""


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
    path: Path

    @property
    def name(self) -> str:
        return source_name(self.path)

    @cached_property
    def head(self) -> bytes:
        """The first bytes, decompressed."""
        with self._open() as stream:
            return stream.read(BLOCK_BYTES)

    @cached_property
    def first_lines(self) -> list[str]:
        """The first few lines that are not blank, as ASCII: enough to tell a format by."""
        lines = self.head.replace(b"\0", b"").splitlines()[:100]
        return [text for line in lines if (text := line.decode("ascii", "ignore").strip())]

    @property
    def line_count(self) -> int:
        return self._survey.line_count

    def content(self) -> bytes:
        return b"".join(self._blocks(limits.MAX_WHOLE_BYTES))

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line's number and text, without its ending."""
        survey = self._survey
        with (
            self._open() if survey.content is None else io.BytesIO(survey.content) as stream,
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
        kept: list[bytes] = []
        telling = self.head
        for block in self._blocks(limits.MAX_BYTES):
            size += len(block)
            feeds += block.count(b"\n")
            returns += block.count(b"\r") if b"\r" in block else 0
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
            limits.require_within(self.name, unbroken, limits.MAX_LINE_BYTES, "bytes in a line")
            if size == len(block) or (not block.isascii() and telling.isascii()):
                telling = block
            if size <= KEPT_BYTES:
                kept.append(block)
        match = charset_normalizer.from_bytes(telling, cp_isolation=ENCODINGS, threshold=1.0).best()
        if match is None:
            raise self._not_text()
        return _Survey(max(feeds, returns) + 1, match.encoding, b"".join(kept) if size <= KEPT_BYTES else None)

    def _blocks(self, limit: int) -> Iterator[bytes]:
        """The content in blocks that split no character."""
        with self._open() as stream:
            packed, size = self.path.stat().st_size, 0
            limits.require_within(self.name, packed, limit, "bytes")
            while block := stream.read(BLOCK_BYTES):
                while block[-1] >= 0x80 and len(block) < 2 * BLOCK_BYTES and (rest := stream.read(2)):
                    block += rest
                size += len(block)
                limits.require_within(self.name, size, limit, "bytes once decompressed")
                if size > limits.EXPANSION_FREE_BYTES:
                    what = "times its size when decompressed"
                    limits.require_within(self.name, size // packed, limits.MAX_EXPANSION, what)
                yield block

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        try:
            if not self.path.is_file():
                problem = "is not a file" if self.path.exists() else "does not exist"
                raise InputError(f"{self.name} {problem}. Check the path.")
            with self.path.open("rb") as raw:
                magic = raw.peek(8)
                codec = next((codec for start, codec in COMPRESSIONS.items() if magic.startswith(start)), None)
                with raw if codec is None else codec.open(raw) as stream:
                    yield stream
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            if isinstance(error, OSError) and error.strerror:
                raise InputError(f"{self.name} cannot be read: {error.strerror}.") from error
            raise InputError(f"{self.name} is truncated or damaged. Download or copy it again.") from error

    def _not_text(self) -> InputError:
        return InputError(
            f"{self.name} is neither readable text nor a known format. Save it as UTF-8 text, xlsx or Parquet."
        )


def open_file(path: str | PathLike[str]) -> File:
    """The file, unless it is empty or a web page."""
    file = File(Path(path))
    if not file.head.strip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"):
        raise InputError(f"{file.name} is empty. Save or download it again.")
    start = "".join(file.first_lines[:1]).lower()
    if start.startswith(("<!doctype", "<html", "<head", "<body", "<?xml", "<!--", "<meta", "<script", "<table")):
        raise InputError(f"{file.name} is a web page (HTML or XML), not data. Download the raw file itself.")
    if start.startswith("version https://git-lfs"):
        raise InputError(f"{file.name} is a Git LFS pointer, not data. Fetch the file with `git lfs pull`.")
    return file
