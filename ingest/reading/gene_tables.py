"""The gene table that names a file's rows: the built-in one, or a user's own names or lengths."""

import re

import pandas as pd

from cellbasis.core.biology import SPECIES, species_of
from cellbasis.core.genes import NAME_COLUMNS, GeneTable
from cellbasis.core.messages import InputError
from cellbasis.ingest.options import Source
from cellbasis.ingest.text.files import source_name
from cellbasis.ingest.text.numbers import MISSING
from cellbasis.ingest.text.rows import plain_name
from cellbasis.ingest.text.text_table import read_text_table, to_numbers

COLUMNS = {
    "symbol": r"(approved|gene|hgnc)?symbol|gene(name)?",
    "ensembl": r"ensembl(gene)?(id)?|(gene)?id",
    "entrez": r"entrez(gene)?(id)?|ncbigeneid.*",
    "previous": r"prev(ious)?(symbols?)?",
    "aliases": r"alias(es|symbols?)?",
    "length": r"(gene|eff|effective)?length",
}


def load_gene_table(source: "Source | None") -> GeneTable | None:
    """A built-in table with its names, its lengths or both replaced by those of `source`."""
    if source is None:
        return None
    name = source_name(source)
    text = read_text_table(source, expected=("gene", *COLUMNS), pad=True)
    found = {
        part: column
        for part, pattern in COLUMNS.items()
        for column in reversed(text.columns)
        if re.fullmatch(pattern, plain_name(column))
    }
    table = pd.DataFrame({part: text[column] for part, column in found.items()}, index=text.index)
    plain = {plain_name(column): column for column in text.columns}
    if "status" in plain:
        table = table[~text[plain["status"]].str.contains("withdrawn", case=False)]
    if "length" in table:
        table["length"] = to_numbers(table[["length"]], name)["length"]
        wrong = table["length"] <= 0
        if wrong.any():
            raise InputError(f"{name}, line {wrong.idxmax()}: a gene's length must be above zero.")
    names = [part for part in NAME_COLUMNS if part in table]
    if "symbol" in names and len(names) > 1:
        genes = _by_symbol(table, names)
        if "length" not in genes:
            builtin = species_of(genes["symbol"].tolist()).genes
            genes["length"] = builtin.lengths_of(builtin.resolve(genes["symbol"]))
        return GeneTable.from_frame(genes)
    if "length" not in table or (text.columns[0] == found["length"] and not names):
        raise InputError(
            f"{name} is not a gene table. It needs a column `symbol` and any of `ensembl`, `entrez`, `previous` and "
            "`aliases`, or a column `gene` and a column `length`."
        )
    ids = (table[names[0]] if names else text.loc[table.index].iloc[:, 0]).tolist()
    builtin = species_of(ids).genes
    symbols = [symbol or given for given, symbol in zip(ids, builtin.resolve(ids), strict=True)]
    lengths = table["length"].groupby(pd.Index(symbols, name="symbol")).median().reset_index()
    return GeneTable.from_frame(builtin.table.drop_columns("length").to_pandas().merge(lengths, how="outer"))


def has_only_lengths(table: GeneTable) -> bool:
    """Whether a user's table kept the built-in names."""
    aliases = set(filter(None, table.table["aliases"].to_pylist()))
    return any(aliases == set(filter(None, each.genes.table["aliases"].to_pylist())) for each in SPECIES.values())


def _by_symbol(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """One row per symbol, with each list of names joined as `GeneTable` has them."""
    table = table[~table["symbol"].str.upper().isin(MISSING)]
    genes = (
        table.groupby("symbol")[["length"]].median()
        if "length" in table
        else pd.DataFrame(index=table["symbol"].unique())
    )
    for part in names[1:]:
        by_symbol: dict[str, set[str]] = {}
        for symbol, cell in zip(table["symbol"].tolist(), table[part].tolist(), strict=True):
            given = re.split(r"\s*[|,;]\s*", re.sub(r"\.\d+", "", cell) if part in ("ensembl", "entrez") else cell)
            by_symbol.setdefault(symbol, set()).update(other for other in given if other.upper() not in MISSING)
        genes[part] = ["|".join(sorted(by_symbol[symbol])) for symbol in genes.index]
    return genes.rename_axis("symbol").reset_index()
