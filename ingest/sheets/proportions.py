"""Tables of estimated proportions, as `deconvolve` writes them."""

from dataclasses import dataclass

import pandas as pd

from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Verb
from cellbasis.ingest.options import Source
from cellbasis.ingest.text.files import source_name
from cellbasis.ingest.text.header import plain_name
from cellbasis.ingest.text.text_table import read_text_table, to_numbers

SUMMARY_ROWS = ("total", "totals", "grandtotal", "sum", "mean", "average", "median", "sd")
FIT_COLUMNS = {plain_name(column): column for column in ("fit_r", "fit_rmse", "fit_p", "fit_flags")}


@dataclass(frozen=True, eq=False)
class ProportionTable:
    """`sheet` holds any columns of text that were pasted in beside the estimates."""

    proportions: pd.DataFrame
    flags: pd.Series | None
    sheet: pd.DataFrame


def read_proportions(source: Source) -> ProportionTable:
    name, table = source_name(source), read_text_table(source, expected=("sample",))
    key = "sample" if "sample" in table else table.columns[0]
    table = table[~table[key].map(plain_name).isin(SUMMARY_ROWS)].reset_index(drop=True)
    table = table.rename(columns=lambda column: FIT_COLUMNS.get(plain_name(column), column))
    if len(repeated := table[key][table[key].duplicated()]):
        raise InputError(f"{name} has two rows for {listing(repeated)}. Keep one for each sample.")
    samples = pd.Index(table[key], name="sample")
    columns = [column for column in table if column != key and not column.startswith("fit_")]
    words = [column for column in columns if table[column].str.match(r"[^\W\d]").mean() > 0.5]
    words = [column for column in words if not table[column].str.match(r"\d").any()]
    values = to_numbers(table[[column for column in columns if column not in words]], name)
    if values.isna().all(axis=None):
        raise InputError(f"{name} holds no proportions. Give a table from ", Verb("deconvolve"), ".")
    flags = table["fit_flags"].set_axis(samples) if "fit_flags" in table else None
    return ProportionTable(values.set_axis(samples), flags, table[words].set_axis(samples))
