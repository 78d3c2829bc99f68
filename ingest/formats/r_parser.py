"""An R file as a tree of nodes, by the `rdata` package, with the kinds of node that it lacks."""

from functools import lru_cache
from typing import Any

from rdata.parser import DEFAULT_ALTREP_MAP, RObject, parse_data
from rdata.parser._parser import parse_r_object_info
from rdata.parser._xdr import ParserXDR

STRING, WEAK_REFERENCE, RAW_VECTOR, PERSISTENT, PACKAGE, BASE_NAMESPACE, NULL = 9, 23, 24, 247, 248, 250, 254
HAS_ATTRIBUTES = 1 << 9

_info = lru_cache(parse_r_object_info)


def parse(content: bytes, is_workspace: bool) -> RObject:
    """Compact vectors stay as they are, since `1:1e9` takes a few bytes. Raises EOFError if the file stops short."""
    body = memoryview(content)[len("RDX3\n") if is_workspace else 0 :]
    if bytes(body[:2]) == b"X\n":
        return _Parser(body[2:], expand_altrep=False, altrep_constructor_dict=DEFAULT_ALTREP_MAP).parse_all().object
    return parse_data(content, expand_altrep=False, extension=".rda" if is_workspace else ".rds").object


class _Parser(ParserXDR):
    """Functions, models and sequences that are saved beside a table hold nodes that only need to be stepped over."""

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
        if kind == STRING:  # nearly every node of a table is a gene's name
            length = self.parse_int()
            return RObject(_info(flags), self.file.read(length) if length >= 0 else None, None)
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
