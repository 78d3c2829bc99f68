"""A platform's record. In a family file, gigabytes of samples may follow it, and are never read."""

import lzma
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from gzip import BadGzipFile
from typing import IO

import pandas as pd

from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Option
from cellbasis.ingest import limits
from cellbasis.ingest.formats.geo.records import GeoFile, parse
from cellbasis.ingest.text.files import File


def platform_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Up to the end of the first platform's table, or of its record if it has none."""
    is_in_platform = False
    with suppress(EOFError, BadGzipFile, zlib.error, lzma.LZMAError):  # the table then has no end, which parsing finds
        for line in iter(partial(stream.readline, limits.MAX_LINE_BYTES), b""):
            if is_in_platform and line.startswith((b"^SAMPLE", b"^SERIES")):
                return
            yield line
            if line.startswith(b"!platform_table_end"):
                return
            is_in_platform = is_in_platform or line.startswith(b"^PLATFORM")


def read_platform(file: File) -> GeoFile:
    content = bytearray()
    with file.open() as stream:
        for line in platform_lines(stream):
            content += line
            limits.require_within(file.name, len(content), limits.MAX_WHOLE_BYTES, "bytes once decompressed")
    return parse(File(file.path, bytes(content)))


def platform_genes(platform: GeoFile) -> pd.Series:
    """The gene of each probe. Refuses, with the cause, a platform that gives none."""
    genes = platform.annotation()
    if genes is not None and (genes != "").any():
        return genes
    columns = platform.platform_columns()
    cause = f"its columns are {listing(columns, 12)}" if columns else "it has no table of probes"
    raise InputError(
        f"{platform.file.name} names no gene, and no known GenBank or RefSeq record, for any probe: {cause}. Get a "
        "table of probes and genes from the array's maker or from Bioconductor, and give it with ",
        Option("annotation"),
        ".",
    )
