"""Gene identifiers: from whatever a file calls a gene to today's symbol, and its length."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.resources import files
from itertools import repeat

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

NAME_COLUMNS = ("symbol", "ensembl", "entrez", "previous", "aliases")
"""In order of precedence, so an approved symbol is never read as another gene's alias."""

ENSEMBL_ID = re.compile(r"(ENS[A-Z]*[GT]\d{11})(?:\.\d+(?:_\d+)?)?(?:_PAR_Y)?")
ENSEMBL_BESIDE_NAME = re.compile(r"(?<![A-Z0-9])ENS[A-Z]*G\d{11}(?!\d)")
ENTREZ_IN_NAME = re.compile(r"[^|]*\|(\d+)|(\d+)\.0")


@dataclass(frozen=True, eq=False)
class GeneTable:
    """A row per gene: `NAME_COLUMNS`, whose cells may join several names with `|`, and `length` in bases."""

    table: pa.Table
    _split: dict[str, tuple[pa.Array, pa.Array]] = field(default_factory=dict, repr=False)

    @staticmethod
    def packaged(species: str) -> "GeneTable":
        return GeneTable(_packaged_table(f"{species}.arrow"))

    @staticmethod
    def from_frame(frame: pd.DataFrame) -> "GeneTable":
        """From a row per `symbol`. Any other column may be absent."""
        names = frame.reindex(columns=NAME_COLUMNS).astype(object).fillna("").astype(str)
        lengths = frame.reindex(columns=["length"])["length"].astype(float)
        columns = {name: pa.array(names[name].tolist(), pa.string()) for name in NAME_COLUMNS}
        return GeneTable(pa.table(columns | {"length": pa.array(lengths)}))

    @cached_property
    def lengths(self) -> pd.Series:
        """Bases per gene, by symbol, for the genes whose length is known."""
        return self.table.select(["symbol", "length"]).to_pandas().set_index("symbol")["length"].dropna()

    def lengths_of(self, symbols: Sequence[str | None]) -> NDArray[np.float64]:
        """The length for each symbol, or NaN."""
        rows = pc.index_in(pa.array(symbols, pa.string()), self.table["symbol"].combine_chunks())
        return np.asarray(self.table["length"].take(rows).to_numpy(), dtype=float)

    @cached_property
    def content_hash(self) -> str:
        rows = self.table.sort_by("symbol")
        cells = [pc.fill_null(pc.cast(column, pa.string()), "") for column in rows.columns]
        return hashlib.sha256("\n".join(pc.binary_join_element_wise(*cells, "\t").to_pylist()).encode()).hexdigest()

    def resolve(self, ids: Iterable[str]) -> list[str | None]:
        """Today's symbol for each identifier; None where it names no gene, or several."""
        ids = list(ids)
        found = self.match(ids)
        return [found[name][0] if name in found else None for name in ids]

    def match(self, ids: Iterable[str]) -> dict[str, tuple[str, str]]:
        """For each identifier that names one gene: its symbol, and which of `NAME_COLUMNS` it was found in."""
        found: dict[str, tuple[str, str]] = {}
        pending = {name: name.strip().upper() for name in ids}
        for spell in (_whole, _ensembl_part, _symbol_part, _last_part, _dashed):
            keys = list(map(spell, pending.values()))
            genes = self._look_up(set(keys) - {""})
            found.update({name: genes[key] for name, key in zip(pending, keys, strict=True) if key in genes})
            pending = {name: upper for name, upper in pending.items() if name not in found}
        return found

    def current_names(self, genes: Iterable[str]) -> dict[str, str]:
        """Today's symbol for each gene that has another, unless two of the genes would then share a name."""
        genes = list(genes)
        names = [symbol or gene for gene, symbol in zip(genes, self.resolve(genes), strict=True)]
        uses = Counter(names)
        return {gene: name for gene, name in zip(genes, names, strict=True) if name != gene and uses[name] == 1}

    def _look_up(self, keys: set[str]) -> dict[str, tuple[str, str]]:
        """The first column to hold a name decides: one that several genes share there names none."""
        found: dict[str, tuple[str, str]] = {}
        for column in NAME_COLUMNS:
            if not keys:
                break
            names, rows = self._names(column)
            hits = pc.is_in(names, pa.array(list(keys), pa.string()))
            hit_names = names.filter(hits).to_pylist()
            symbols = self.table["symbol"].take(rows.filter(hits)).to_pylist()
            genes = dict(zip(hit_names, symbols, strict=True))
            keys = keys.difference(genes)
            if len(genes) < len(hit_names):
                shared = {name for name, symbol in zip(hit_names, symbols, strict=True) if genes[name] != symbol}
                genes = {name: symbol for name, symbol in genes.items() if name not in shared}
            found.update(zip(genes, zip(genes.values(), repeat(column)), strict=True))
        return found

    def _names(self, column: str) -> tuple[pa.Array, pa.Array]:
        """Every name of a column in upper case, and the row that it came from."""
        if column not in self._split:
            cells = self.table[column].combine_chunks()
            upper = pc.ascii_upper if pc.all(pc.string_is_ascii(cells)).as_py() else pc.utf8_upper  # the faster
            lists = pc.split_pattern(upper(cells), "|")
            self._split[column] = (lists.flatten(), pc.list_parent_indices(lists))
        return self._split[column]


def entrez_ids_of_accessions(accessions: Iterable[str]) -> dict[str, str]:
    """The Entrez id for each GenBank or RefSeq accession, given without its version, that belongs to one gene."""
    table = _packaged_table("accessions.arrow")
    lists = pc.split_pattern(table["accessions"].combine_chunks(), "|")
    known = lists.flatten()
    hits = pc.is_in(known, pa.array(list(accessions), pa.string()))
    entrez_ids = table["entrez"].take(pc.list_parent_indices(lists).filter(hits)).to_pylist()
    return dict(zip(known.filter(hits).to_pylist(), entrez_ids, strict=True))


def spread(names: Sequence[str], most: int = 500) -> list[str]:
    """A sample from all over the list."""
    return list(names[:: max(1, len(names) // most)])


def _packaged_table(name: str) -> pa.Table:
    content = files("cellbasis.core").joinpath("data", name).read_bytes()
    return pa.ipc.open_file(content, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def _whole(name: str) -> str:
    versioned = name.startswith("ENS") and ENSEMBL_ID.fullmatch(name)
    return versioned[1] if versioned else name


def _ensembl_part(name: str) -> str:
    part = ENSEMBL_BESIDE_NAME.search(name)
    return part[0] if part else ""


def _symbol_part(name: str) -> str:
    """Of `ENSG…|SYMBOL`, `SYMBOL_ENSG…`, `SYMBOL (ENSG…)` or `SYMBOL|ENTREZ`."""
    if ENSEMBL_BESIDE_NAME.search(name):
        return ENSEMBL_ID.sub("", name).strip("|_:;,() ")
    return name.partition("|")[0] if _last_part(name) else ""


def _last_part(name: str) -> str:
    """The number in `SYMBOL|ENTREZ`, or in `ENTREZ.0` as a column of floats is written."""
    number = ENTREZ_IN_NAME.fullmatch(name)
    return (number[1] or number[2]) if number else ""


def _dashed(name: str) -> str:
    """R turns HLA-DRA into HLA.DRA when genes are column names."""
    return name.replace(".", "-") if "." in name and re.search(r"\.[A-Z]", name) else ""
