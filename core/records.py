"""What the verbs give back: typed records and tables of findings, with short descriptions for prompts and notebooks."""

from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, fields
from html import escape
from typing import Any

import pandas as pd

LONGEST_VALUE = 60
NOTEBOOK_ROWS = 10


def brief(value: object) -> str:
    """A value in a few words, however large it is."""
    if isinstance(value, pd.DataFrame):
        return f"<table {len(value):,} × {len(value.columns):,}>"
    text = repr(value)
    if len(text) <= LONGEST_VALUE:
        return text
    if isinstance(value, Sized) and not isinstance(value, str | Summarised):
        return f"<{len(value):,} items>"
    return text[: LONGEST_VALUE - 1] + "…"


class Summarised:
    """Gives a dataclass a short repr, and HTML in notebooks. Declare the dataclass with `repr=False`."""

    def _summary(self) -> dict[str, Any]:
        """What to show, by name. By default, every field."""
        return {part.name: getattr(self, part.name) for part in fields(self)}  # type: ignore[arg-type]

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={brief(value)}" for name, value in self._summary().items())
        return f"{type(self).__name__}({shown})"

    def _repr_html_(self) -> str:
        rows, tables = [], []
        for name, value in self._summary().items():
            if isinstance(value, pd.DataFrame):
                tables.append(f"<p><b>{escape(name)}</b></p>{value.to_html(max_rows=NOTEBOOK_ROWS, max_cols=30)}")
            else:
                text = " ".join(value) if name == "notes" else value if isinstance(value, str) else brief(value)
                rows.append(f"<tr><th>{escape(name)}</th><td>{escape(text)}</td></tr>")
        return f"<p><b>{type(self).__name__}</b></p><table>{''.join(rows)}</table>{''.join(tables)}"


class Record(Summarised, Mapping[str, Any]):
    """A dataclass whose fields can also be read by key: `record.ref` or `record["ref"]`.

    Declare one with `@dataclass(frozen=True, eq=False, repr=False)`. A field cannot be called `keys`, `values`,
    `items` or `get`.
    """

    def __iter__(self) -> Iterator[str]:
        return (part.name for part in fields(self))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(fields(self))  # type: ignore[arg-type]

    def __getitem__(self, name: str) -> Any:
        if name not in iter(self):
            raise KeyError(name)
        return getattr(self, name)

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}


@dataclass(frozen=True, eq=False, repr=False)
class Findings(Summarised):
    """The tidy tables of an analysis.

    Attributes:
        kind: Names the analysis, and so selects its figures.
        tables: By name, the main one first.
        notes: What was found, left out or assumed, in words.
    """

    kind: str
    tables: dict[str, pd.DataFrame]
    notes: tuple[str, ...] = ()

    @property
    def table(self) -> pd.DataFrame:
        """The main table."""
        return next(iter(self.tables.values()))

    def _summary(self) -> dict[str, Any]:
        return {"kind": self.kind, **self.tables, "notes": self.notes}
