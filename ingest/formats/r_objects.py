"""R's objects, converted only when they are asked for, so that whatever else a file holds cannot get in the way."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellbasis.ingest import limits
from cellbasis.ingest.formats.cells import Entries, blocks, compressed_entries, dense_entries
from cellbasis.ingest.text.numbers import cell_text

if TYPE_CHECKING:
    from rdata.parser import RObject

LATIN1 = 1 << 2


@dataclass(frozen=True, eq=False)
class RValue:
    """`value["name"]` is R's `$` or `@`. What is absent is NULL, which is false."""

    node: "RObject | None" = None

    def __post_init__(self) -> None:
        if self.node is not None and self.node.referenced_object is not None:
            object.__setattr__(self, "node", self.node.referenced_object)

    def __bool__(self) -> bool:
        return self.kind not in ("NIL", "NILVALUE", "SYM")  # an empty slot holds a symbol

    def __getitem__(self, name: str) -> "RValue":
        found = self.members.get(name)
        return self.attribute(name) if found is None else found

    @property
    def kind(self) -> str:
        return "NIL" if self.node is None else str(self.node.info.type.name)

    @property
    def classes(self) -> list[str]:
        return self.attribute("class").texts() if self._attributes else []

    def attribute(self, name: str) -> "RValue":
        return self._attributes.get(name, RValue())

    @cached_property
    def items(self) -> list["RValue"]:
        """Of a list."""
        whole = self._expanded
        return [RValue(node) for node in whole._content] if whole.kind == "VEC" else []

    @cached_property
    def members(self) -> dict[str, "RValue"]:
        """Of a list, a workspace or an environment, by name. Those that have none are numbered."""
        if self.kind == "LIST":
            return dict(self._pairs())
        if self.kind == "ENV":
            chains = [RValue(self._content.frame), *RValue(self._content.hash_table).items]
            return {name: value._forced for chain in chains for name, value in chain._pairs()}
        names = dict(enumerate(self.attribute("names").texts())) if self.items else {}
        return {names.get(at) or str(at + 1): item for at, item in enumerate(self.items)}

    def numbers(self) -> NDArray[np.float64] | None:
        """Of a numeric vector or matrix, column after column, with NaN for NA."""
        whole = self._expanded
        if "factor" in self.classes:
            return None
        if whole._compact_class.startswith("compact_"):
            length, start, step = RValue(whole._content[1])._content
            limits.require_within("An R vector", int(length), limits.MAX_ROWS, "rows")
            return np.asarray(start + step * np.arange(int(length)), dtype=float)
        return whole._floats() if whole.kind in ("INT", "REAL") else None

    def sliceable(self) -> Any:
        """Of a numeric or logical vector. A long one is left in the file."""
        whole = self._expanded
        return whole._content if hasattr(whole._content, "stream") else whole._floats()

    def texts(self) -> list[str]:
        """Of any vector, as R would print it, with empty text for NA."""
        whole = self._expanded
        if "Rle" in self.classes:  # Bioconductor's runs of equal values
            lengths = self["lengths"]._floats().astype(int)
            limits.require_within("An R vector", int(lengths.sum()), limits.MAX_ROWS, "rows")
            return list(np.repeat(self["values"].texts(), lengths).tolist())
        if whole.kind == "STR":
            return [cell_text(_decoded(node)) for node in whole._content]
        if whole.kind == "LGL":
            return [{0: "FALSE", 1: "TRUE"}.get(flag, "") for flag in whole._floats().tolist()]
        if "factor" in self.classes:
            levels = dict(enumerate(self.attribute("levels").texts(), 1))
            return [levels.get(code, "") for code in whole._floats().tolist()]
        numbers = self.numbers()
        if numbers is None:
            return []
        if {"Date", "POSIXct"} & set(self.classes):
            times = pd.to_datetime(numbers, unit="D" if "Date" in self.classes else "s", errors="coerce")
            return [cell_text(time) for time in times]
        return [cell_text(number) for number in numbers.tolist()]

    @property
    def _content(self) -> Any:
        assert self.node is not None
        return self.node.value

    def _floats(self) -> NDArray[np.float64]:
        with np.errstate(invalid="ignore"):  # R's NA is a signalling NaN, which would warn wherever it went
            return np.asarray(np.ma.filled(self._content[:] * 1.0, np.nan))

    @cached_property
    def _attributes(self) -> dict[str, "RValue"]:
        if self.node is None:
            return {}
        return dict(RValue(self._content[2] if self.kind == "ALTREP" else self.node.attributes)._pairs())

    def _pairs(self) -> Iterator[tuple[str, "RValue"]]:
        link = self
        while link.node is not None and link.kind == "LIST":
            tag = RValue(link.node.tag)
            first, rest = link._content
            yield (_decoded(tag._content) if tag.kind == "SYM" else ""), RValue(first)
            link = RValue(rest)

    @property
    def _forced(self) -> "RValue":
        """A promise's value, if R had computed it."""
        return RValue(self._content[0]) if self.kind == "PROM" else self

    @property
    def _compact_class(self) -> str:
        return _decoded(RValue(self._content[0].value[0])._content) if self.kind == "ALTREP" else ""

    @property
    def _expanded(self) -> "RValue":
        """The vector inside a wrapper, or the numbers that R had yet to turn into text."""
        if self._compact_class.startswith(("wrap_", "deferred_string")):
            return RValue(self._content[1].value[0])._expanded
        return self


def _decoded(node: "RObject") -> str:
    encoding = "cp1252" if node.info.gp & LATIN1 else "utf-8"
    return bytes(node.value or b"").decode(encoding, errors="replace")


def is_table(value: RValue) -> bool:
    return is_data_frame(value) or all(dimension_names(value))


def as_frame(value: RValue, name: str) -> pd.DataFrame:
    """`name` is the file's, for messages."""
    if is_data_frame(value):
        return data_frame(value)
    rows, columns = dimension_names(value)
    return pd.DataFrame(table_values(value, name), index=rows, columns=columns, copy=False)


def is_data_frame(value: RValue) -> bool:
    return "data.frame" in value.classes or bool(value.attribute("nrows") and value.attribute("listData"))


def data_frame(value: RValue) -> pd.DataFrame:
    """Columns that are themselves lists or tables are left out. Anything but a data frame gives an empty one."""
    if not is_data_frame(value):
        return pd.DataFrame()
    source = value if "data.frame" in value.classes else value.attribute("listData")
    names = source.attribute("names").texts()
    named = [(name, _column(item)) for name, item in zip(names, source.items, strict=True)]
    named = [(name, column) for name, column in named if len(column)]
    frame = pd.DataFrame(dict(enumerate(column for _, column in named)))
    frame.columns = pd.Index([name for name, _ in named])
    row_names = _row_names(value.attribute("row.names") or value.attribute("rownames"))
    return frame.reindex(range(len(row_names))).set_axis(row_names) if row_names else frame


def dimension_names(value: RValue) -> tuple[list[str], list[str]]:
    """A matrix's row names and column names, each empty if it has none."""
    names = (value.attribute("dimnames") or value.attribute("Dimnames")).items
    return (names[0].texts(), names[1].texts()) if len(names) == 2 else ([], [])


def matrix_shape(value: RValue) -> tuple[int, int] | None:
    """None if the value is no matrix, or keeps its numbers in another file."""
    sizes = (value.attribute("dim") or value.attribute("Dim")).numbers()
    is_known = value.kind != "S4" or value.classes in (["dgeMatrix"], ["dgCMatrix"], ["dgRMatrix"], ["dgTMatrix"])
    return (int(sizes[0]), int(sizes[1])) if is_known and sizes is not None and len(sizes) == 2 else None


def matrix_entries(value: RValue) -> Entries:
    """Of a matrix that has a `matrix_shape`, with its columns for cells."""
    if value["p"]:
        is_by_column = bool(value["i"])
        data, indices, bounds = (value[slot].sliceable() for slot in ("xip" if is_by_column else "xjp"))
        return compressed_entries(data, indices, bounds, by_cell=is_by_column)
    if value["j"]:
        parts = zip(*(blocks(value[slot].sliceable()) for slot in "jix"), strict=True)
        return ((columns.astype(int), rows.astype(int), values) for columns, rows, values in parts)
    numbers, (height, _) = (value["x"] or value).sliceable(), matrix_shape(value) or (0, 0)
    return dense_entries(blocks(numbers), height, cells_in_rows=True)


def table_values(value: RValue, name: str) -> Any:
    """A data frame or a matrix as an array. `name` is the file's, for messages."""
    if is_data_frame(value):
        return data_frame(value).to_numpy()
    shape = matrix_shape(value)
    assert shape is not None
    limits.require_shape(name, *shape)
    if value.kind != "S4":
        numbers = value.numbers()
        return (np.array(value.texts(), dtype=object) if numbers is None else numbers).reshape(shape, order="F")
    values = np.zeros(shape)
    for columns, rows, found in matrix_entries(value):
        np.add.at(values.reshape(-1), np.ravel_multi_index((rows, columns), shape), found)
    return values


def _column(value: RValue) -> Any:
    if value.attribute("dim"):
        return []
    numbers = None if {"Date", "POSIXct"} & set(value.classes) else value.numbers()
    return value.texts() if numbers is None else numbers


def _row_names(value: RValue) -> list[str]:
    """Empty where R only counts the rows, which it saves as NA and their number."""
    numbers = value.numbers()
    return [] if numbers is not None and np.isnan(numbers).any() else value.texts()
