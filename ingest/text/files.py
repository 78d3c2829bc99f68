"""A file's bytes and lines, decompressed and decoded, within the limits."""

import bz2
import gzip
import io
import lzma
import re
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

from cellbasis.core.messages import CellbasisError, InputError, Note
from cellbasis.ingest import limits

COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY|\x17rE)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda raw: io.BufferedReader(pa.CompressedInputStream(raw, "zstd")),
}
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xff\xfe"
BLOCK_BYTES = 2**16
KEPT_BYTES = 2**28
"""A compressed file that holds no more than this is decompressed only once."""

FOREIGN = {
    rb"<Header>\s+FileVersion": "a NanoString panel (RCC), whose few genes cannot stand for a transcriptome. Give "
    "RNA-seq or whole arrays",
    rb"<\?xml(?!.*<html)": "XML, such as a FlowJo workspace or GEO's MINiML. Export its table as text or xlsx",
    rb"(?i)<(\?xml|!doctype|!--|(html|head|body|meta|script|table)\b)": "a web page (HTML), not a table. Download the "
    "raw file itself or, if a spreadsheet opens it, save it as xlsx",
    rb"version https://git-lfs": "a Git LFS pointer, not data. Fetch the file with `git lfs pull`",
    rb"FCS\d\.\d {4}": "a cytometer's events (FCS). Gate them, and export a table of the gates",
    rb"\[CEL]\s|@\x00{3}\x04|;\x01\x00{3}|IDAT\x03": "an array's raw scan (CEL or IDAT). Give the normalised table",
    rb"BAM\x01|@.+\n[ACGTN]{20}": "sequencing reads. Give the table from salmon, STAR or another quantifier",
    rb"%%MatrixMarket": "a Matrix Market file, which names no gene or cell. Call it matrix.mtx, and put "
    "barcodes.tsv and features.tsv beside it",
    rb"%PDF": "a PDF. Give the table as text or xlsx",
    rb"(?s).{257}ustar": "a tar archive. Unpack it, and give the file or folder inside",
}
"""How files begin that are whole but hold no table, with what each is and the cure."""


def source_name(source: object) -> str:
    """What messages call a source. Never a whole path, which may be a server's."""
    return (Path(source).name or "The folder") if isinstance(source, str | PathLike) else type(source).__name__


@contextmanager
def failure_reported(name: str, kind: str) -> Iterator[None]:
    """Around another library's parser, which may raise anything, and on intact files too."""
    try:
        yield
    except (CellbasisError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in a Rust parser is no Exception
        raise InputError(
            f"{name} cannot be read as {kind}. It may be of another kind, locked, or incomplete. Save it again, or as "
            "text."
        ) from error


@dataclass(frozen=True)
class _Survey:
    line_count: int
    encoding: str
    content: bytes | None


@dataclass(frozen=True)
class File:
    """
    Attributes:
        stand_in: Tab-separated text to read in place of the file's own bytes, such as a workbook's sheet.
        origin: Notes on where that text came from.
    """

    path: Path
    stand_in: bytes | None = field(default=None, repr=False)
    origin: tuple[Note, ...] = ()

    @cached_property
    def name(self) -> str:
        return source_name(self.path)

    @cached_property
    def head(self) -> bytes:
        """The first bytes, decompressed."""
        with self.open() as stream:
            return stream.read(BLOCK_BYTES)

    @cached_property
    def is_compressed(self) -> bool:
        with self.path.open("rb") as raw:
            return decompressed(raw) is not raw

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
    def notes(self) -> tuple[Note, ...]:
        """Of a text file. Bytes that are no Unicode could be of many encodings, so the user must hear of the guess."""
        if self._survey.encoding.startswith("utf"):
            return self.origin
        template = "{file} is not Unicode, so it was read as Windows-1252. If names look wrong, save it as UTF-8."
        return (Note("encoding", template, file=self.name),)

    def content(self, limit: int | None = None) -> bytes:
        return b"".join(self.blocks(limit or limits.MAX_WHOLE_BYTES))

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line's number and text, without its ending."""
        survey = self._survey
        with (
            self.open() if survey.content is None else io.BytesIO(survey.content) as stream,
            io.TextIOWrapper(stream, survey.encoding) as text,
        ):
            for number, line in enumerate(text, 1):
                if "\0" in line:
                    raise self._not_text()
                yield number, unicodedata.normalize("NFC", line.rstrip("\n").lstrip("\ufeff"))

    @cached_property
    def _survey(self) -> _Survey:
        """One pass over the whole file. Blocks of ASCII decode alike in every encoding, so they need not be held."""
        size = feeds = returns = unbroken = 0
        kept, beyond_ascii = io.BytesIO(), bytearray()
        for block in self.blocks(limits.MAX_BYTES):
            size += len(block)
            feeds += _count(block, b"\n")
            returns += _count(block, b"\r")
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
            limits.require_within(self.name, unbroken, limits.MAX_LINE_BYTES, "bytes in a line")
            if not block.isascii() or len(block) < BLOCK_BYTES:
                beyond_ascii += block
            if self.is_compressed and size <= KEPT_BYTES:
                kept.write(block)
        match = charset_normalizer.from_bytes(
            beyond_ascii, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False
        ).best()
        if match is None:
            raise self._not_text()
        return _Survey(max(feeds, returns) + 1, match.encoding, kept.getvalue() if size == kept.tell() else None)

    def blocks(self, limit: int) -> Iterator[bytes]:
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
    return next((codec(raw) for start, codec in COMPRESSIONS.items() if re.match(start, magic)), raw)


def _count(block: bytes, character: bytes) -> int:
    """Five times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character))) if character in block else 0


def open_file(path: str | PathLike[str]) -> File:
    """The file, unless it is empty or of a kind that holds no table."""
    file = File(Path(path))
    if not file.head.strip(BYTE_ORDER_MARKS + b"\0 \t\r\n"):
        raise InputError(f"{file.name} is empty. Save or download it again.")
    text = " ".join(file.first_lines[:5]).encode()
    for start, what in FOREIGN.items():
        if re.match(start, text) or (not text.startswith(b"<") and re.match(start, file.head)):
            raise InputError(f"{file.name} is {what}.")
    return file
