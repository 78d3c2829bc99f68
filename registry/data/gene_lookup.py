"""One gene across every dataset in use."""

import re

import numpy as np
import pandas as pd
import sqlalchemy as sa

from cellbasis.core.errors import NotFoundError, listing
from cellbasis.core.expression import COUNTED_UNITS
from cellbasis.core.genes import GeneTable
from cellbasis.registry.data import datasets, revisions
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import matrices, sample_set_revisions, sample_sets, single_rows

IN_USE = (datasets.IS_DATASET, revisions.IS_LATEST, ~sample_sets.c.retired)
GENE_ROWS = revisions.EVERY_REVISION.join(single_rows, single_rows.c.matrix_id == matrices.c.id)


class UnknownGeneError(NotFoundError):
    """No dataset in use has a gene of that name.

    Attributes:
        candidates: The symbols of stored genes that the name may mean, as CD16 may mean FCGR3A or FCGR3B.
    """

    def __init__(self, message: str, candidates: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.candidates = candidates


def everywhere(transaction: Transaction, identifier: str) -> pd.DataFrame:
    """The gene in every sample: TPM for RNA-seq, intensity for arrays. `attrs["gene"]` is its symbol."""
    symbol = GeneTable.builtin().resolve([identifier])[0] or identifier
    columns = [sample_sets.c.name, sample_set_revisions.c.tpm_factors, *matrices.c["unit", "samples"]]
    query = sa.select(*columns, *single_rows.c["length", "amounts"]).select_from(GENE_ROWS)
    found = []
    for row in transaction.rows(query.where(*IN_USE, single_rows.c.gene == symbol)):
        length = (row["length"] or np.nan) if row["unit"] in COUNTED_UNITS else 1.0
        unit = "intensity" if row["unit"] == "intensity" else "tpm"
        for sample, amount, factor in zip(row["samples"], row["amounts"], row["tpm_factors"], strict=True):
            found.append((row["name"], sample, amount * factor / length, unit))
    values = pd.DataFrame(found, columns=["dataset", "sample", "value", "unit"]).dropna()
    if values.empty:
        raise _unknown(transaction, identifier, symbol)
    values = datasets.samples_in_use(transaction).merge(values)
    values.attrs["gene"] = symbol
    return values


def _unknown(transaction: Transaction, identifier: str, symbol: str) -> UnknownGeneError:
    possible = [other for other in _possible_genes(identifier) if other != symbol]
    query = sa.select(single_rows.c.gene).select_from(GENE_ROWS).where(*IN_USE, single_rows.c.gene.in_(possible))
    candidates = tuple(sorted(transaction.scalars(query.distinct())))
    if candidates:
        return UnknownGeneError(f"{identifier} may mean: {listing(candidates, 10)}. Choose one.", candidates)
    return UnknownGeneError(f"No dataset in use holds the gene {symbol!r}.")


def _possible_genes(identifier: str) -> list[str]:
    """Every gene that has or had this name, in any letter case and with or without its hyphens."""
    names = GeneTable.builtin().table.select(["symbol", "previous", "aliases"]).to_pandas().fillna("")
    every = "|" + names["symbol"] + "|" + names["previous"] + "|" + names["aliases"] + "|"
    wanted = re.sub(r"[-\s|]", "", identifier).upper()
    is_named = every.str.upper().str.replace("-", "").str.contains(f"|{wanted}|", regex=False)
    return list(names.loc[is_named, "symbol"]) if wanted else []
