"""An R file as a tree of nodes, by the `rdata` package, with the kinds of node that it lacks."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import IO, Any

import numpy as np
from rdata.parser import DEFAULT_ALTREP_MAP, RObject, parse_data
from rdata.parser._parser import parse_r_object_info
from rdata.parser._xdr import ParserXDR

from cellbasis.ingest import limits

STRING, WEAK_REFERENCE, RAW_VECTOR, PERSISTENT, PACKAGE, BASE_NAMESPACE, NULL = 9, 23, 24, 247, 248, 250, 254
HAS_ATTRIBUTES = 1 << 9
LONG_VECTOR = 2**18

_info = lru_cache(parse_r_object_info)


@dataclass(frozen=True)
class StoredVector:
    """Numbers that stay in the file until a slice of them is asked for."""

    stream: IO[bytes]
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int]

    def __getitem__(self, part: slice) -> Any:
        start, stop, _ = part.indices(self.shape[0])
        self.stream.seek(self.offset + start * self.dtype.itemsize)
        values = np.frombuffer(self.stream.read((stop - start) * self.dtype.itemsize), self.dtype)
        with np.errstate(invalid="ignore"):
            return np.where(values == -(2**31), np.nan, values * 1.0)


def parse(stream: IO[bytes], is_workspace: bool) -> RObject:
    """Compact vectors stay as they are, since `1:1e9` takes a few bytes. Raises EOFError if the file stops short."""
    size = stream.seek(0, 2)
    stream.seek(len("RDX3\n") if is_workspace else 0)
    if stream.read(2) == b"X\n":
        return _Parser(stream).parse_all().object
    limits.require_within("An R file in ASCII", size, limits.MAX_WHOLE_BYTES, "bytes")
    stream.seek(0)
    return parse_data(stream.read(), expand_altrep=False, extension=".rda" if is_workspace else ".rds").object


class _Parser(ParserXDR):
    """Functions, models and sequences that are saved beside a table hold nodes that only need to be stepped over."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(memoryview(b""), expand_altrep=False, altrep_constructor_dict=DEFAULT_ALTREP_MAP)
        self.file: Any = stream
        self._stored = 0
        self._strings: dict[tuple[int, bytes | None], RObject] = {}

    def _stored_or(self, dtype: str, parse: Any) -> Any:
        length = self.parse_int()
        if length < LONG_VECTOR:
            self.file.seek(-4, 1)
            return parse()
        vector = StoredVector(self.file, self.file.tell(), np.dtype(dtype), (length,))
        self.file.seek(length * vector.dtype.itemsize - 4, 1)
        self.parse_int()  # the file must reach its end
        self._stored += self.file.tell() - vector.offset
        return vector

    def parse_double_array(self) -> Any:
        return self._stored_or(">f8", super().parse_double_array)

    def parse_nullable_int_array(self, *, fill_value: Any = -(2**31)) -> Any:
        return self._stored_or(">i4", partial(super().parse_nullable_int_array, fill_value=fill_value))

    def parse_nullable_bool_array(self, *, fill_value: bool = True) -> Any:
        return self.parse_nullable_int_array()

    def parse_int(self) -> int:
        content = self.file.read(4)
        if len(content) < 4:
            raise EOFError
        return int.from_bytes(content, signed=True)

    def parse_R_object(
        self, reference_list: Any = None, bytecode_rep_list: Any = None, info_int: int | None = None
    ) -> RObject:
        references = [] if reference_list is None else reference_list
        if info_int is not None:
            return super().parse_R_object(references, bytecode_rep_list, info_int)
        flags = self.parse_int()
        kind = flags & 0xFF
        if kind == STRING:  # nearly every node is the name of a gene or a cell, which Seurat repeats in each part
            length = self.parse_int()
            text = self.file.read(length) if length >= 0 else None
            if (flags, text) not in self._strings:
                self._strings[flags, text] = RObject(_info(flags), text, None)
            return self._strings[flags, text]
        held = self.file.tell() - self._stored
        limits.require_within("The R file", held, limits.MAX_WHOLE_BYTES, "bytes beside its large matrices")
        if kind not in (WEAK_REFERENCE, RAW_VECTOR, PERSISTENT, PACKAGE, BASE_NAMESPACE):
            self.file.seek(-4, 1)
            return super().parse_R_object(references, bytecode_rep_list)
        skipped = RObject(_info(NULL), None, None)
        if kind == RAW_VECTOR:
            self.file.read(self.parse_int())
        if kind in (PERSISTENT, PACKAGE):
            self.parse_int()
            self._parse_vector_value(references)
        if kind in (WEAK_REFERENCE, PERSISTENT, PACKAGE):
            references.append(skipped)
        if flags & HAS_ATTRIBUTES:
            self.parse_R_object(references, bytecode_rep_list)
        return skipped
