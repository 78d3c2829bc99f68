"""Reading sorted-cell datasets from the store: one, many for a computation, or one gene across them all."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import sqlalchemy as sa

from cellbasis.core.biology import recognise_species, species_named
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import COUNTED_UNITS, Expression
from cellbasis.core.genes import GeneTable
from cellbasis.core.messages import Note, NotFoundError, Verb, listing, notes_from_document
from cellbasis.core.progress import Progress
from cellbasis.deconv.parallel import chunks
from cellbasis.registry.data import revisions
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.lab import unknown
from cellbasis.registry.store.schema import matrices, sample_set_revisions, sample_sets, single_rows

DATASETS_PER_LOCK = 16
IS_DATASET = sample_sets.c.kind == "dataset"
IN_USE = (IS_DATASET, revisions.IS_LATEST, ~sample_sets.c.retired)
GENE_ROWS = revisions.EVERY_REVISION.join(single_rows, single_rows.c.matrix_id == matrices.c.id)


@dataclass(frozen=True, eq=False, repr=False)
class DatasetRecord(revisions.SetRecord):
    """A dataset as it is today.

    Attributes:
        type_counts: Samples of each cell type, without those that are set aside.
        revision: Counts the changes of its values and sheet, from 1.
        content_hash, labels_hash: Identify its values and its sheet.
        notes: What was inferred when it was read.
    """

    unit: str
    type_counts: dict[str, int]
    labels_hash: str
    gene_table_hash: str
    notes: list[str]


def count_cell_types(dataset: DatasetRecord, tree: CellTypeTree) -> int:
    """Mixtures such as whole blood, and cell lines, are no cell types."""
    return sum(map(tree.can_be_column, dataset.type_counts))


def records(transaction: Transaction, *where: sa.ColumnElement[bool]) -> dict[str, DatasetRecord]:
    """Every dataset, or those that meet the conditions, oldest first."""
    revised = sample_set_revisions.c
    hashes = matrices.c.content_hash, revised.sheet_hash.label("labels_hash"), revised.gene_table_hash
    query = revisions.today("dataset", revised.type_counts, revised.notes, *hashes)
    rows = transaction.rows(query.where(*where).order_by(sample_sets.c.id))
    for row in rows:
        row["notes"] = list(notes_from_document(row["notes"]))
    return {row["name"]: DatasetRecord(**row) for row in rows}


def record(transaction: Transaction, name: str) -> DatasetRecord:
    found = records(transaction, sample_sets.c.name == name)
    if not found:
        raise unknown("dataset", name, revisions.names(transaction, "dataset"))
    return found[name]


def load(transaction: Transaction, name: str, revision: int | None = None) -> Expression:
    """A dataset as it is today, or as it was at an earlier revision."""
    return revisions.expression_of(transaction, revisions.read(transaction, "dataset", name, revision))


def samples_in_use(transaction: Transaction) -> pd.DataFrame:
    query = """SELECT * EXCLUDE (attributes, retired, set_aside) FROM samples WHERE NOT retired
        ORDER BY dataset, sample"""
    return transaction.frame(sa.text(query))


def current_revisions(database: Database, names: Sequence[str] = ()) -> dict[str, int]:
    """Today's revision of these datasets, or of all in use, oldest dataset first."""
    every = database.look_up(records)
    if strange := [name for name in names if name not in every]:
        raise unknown("dataset", strange[0], every)
    chosen = {name: each.revision for name, each in every.items() if (name in names if names else not each.retired)}
    if not chosen:
        raise NotFoundError("The store has no sorted dataset in use. Add one with ", Verb("dataset add"), ".")
    return chosen


def stream(database: Database, wanted: Mapping[str, int]) -> Iterator[Expression]:
    """These revisions in order. A revision never changes, so the lock can be given up between datasets."""
    for batch in chunks(len(wanted), DATASETS_PER_LOCK):
        keys = list(wanted.items())[batch]
        is_wanted = sa.tuple_(sample_sets.c.name, sample_set_revisions.c.revision).in_(keys)
        with database.read() as transaction:
            found = {each.name: each for each in revisions.select(transaction, IS_DATASET, is_wanted)}
            # One that has gone meanwhile is looked up alone, for the refusal.
            chosen = [found.get(key[0]) or revisions.read(transaction, "dataset", *key) for key in keys]
            loaded = [revisions.expression_of(transaction, revision) for revision in chosen]
        yield from loaded


def snapshot(database: Database, wanted: Mapping[str, int], progress: Progress) -> dict[str, Expression]:
    loaded = {}
    for name, data in zip(wanted, stream(database, wanted), strict=True):
        loaded[name] = data
        progress("Reading datasets", len(loaded), len(wanted))
    return loaded


def labelled(data: Expression) -> Expression:
    """Without the samples that are set aside."""
    has_type = data.samples["cell_type"].notna()
    return data if has_type.all() else data.select(has_type.index[has_type])


def repeats_note(count: int, name: str, original: str) -> str:
    template = "{count} samples of {dataset} repeat samples of {original}, and count once."
    return Note("repeats", template, count=count, dataset=name, original=original)


def without_repeats(loaded: dict[str, Expression]) -> tuple[dict[str, Expression], list[str]]:
    """Each dataset less the samples that were set aside or that repeat an earlier one, and notes on the repeats."""
    from cellbasis.analysis.qc.repeats import find_repeats

    kept = {name: labelled(data) for name, data in loaded.items() if data.samples["cell_type"].count()}
    notes = []
    for (name, original), repeats in find_repeats(kept).groupby(["dataset", "same_as_dataset"], sort=False):
        notes.append(repeats_note(len(repeats), name, original))
        kept[name] = kept[name].select(kept[name].samples.index.difference(repeats["sample"], sort=False))
    return {name: data for name, data in kept.items() if len(data.samples)}, notes


class UnknownGeneError(NotFoundError):
    """No dataset in use has a gene of that name.

    Attributes:
        candidates: The symbols of stored genes that the name may mean, as CD16 may mean FCGR3A or FCGR3B.
    """

    def __init__(self, message: str, candidates: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.candidates = candidates


def gene_everywhere(transaction: Transaction, identifier: str) -> pd.DataFrame:
    """The gene in every sample: TPM for RNA-seq, intensity for arrays. `attrs["gene"]` is its symbol."""
    held = {dataset.species for dataset in records(transaction, *IN_USE).values() if dataset.species}
    genes = species_named(recognise_species([identifier]) if len(held) > 1 else next(iter(held), None)).genes
    symbol = genes.resolve([identifier])[0] or identifier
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
        raise _unknown(transaction, identifier, symbol, genes)
    values = samples_in_use(transaction).merge(values)
    values.attrs["gene"] = symbol
    return values


def _unknown(transaction: Transaction, identifier: str, symbol: str, genes: GeneTable) -> UnknownGeneError:
    possible = [other for other in _possible_genes(identifier, genes) if other != symbol]
    query = sa.select(single_rows.c.gene).select_from(GENE_ROWS).where(*IN_USE, single_rows.c.gene.in_(possible))
    candidates = tuple(sorted(transaction.scalars(query.distinct())))
    if candidates:
        return UnknownGeneError(f"{identifier} may mean: {listing(candidates, 10)}. Choose one.", candidates)
    return UnknownGeneError(f"No dataset in use holds the gene {symbol!r}.")


def _possible_genes(identifier: str, genes: GeneTable) -> list[str]:
    """Every gene that has or had this name, in any letter case and with or without its hyphens."""
    names = genes.table.select(["symbol", "previous", "aliases"]).to_pandas().fillna("")
    every = "|" + names["symbol"] + "|" + names["previous"] + "|" + names["aliases"] + "|"
    wanted = re.sub(r"[-\s|]", "", identifier).upper()
    is_named = every.str.upper().str.replace("-", "").str.contains(f"|{wanted}|", regex=False)
    return list(names.loc[is_named, "symbol"]) if wanted else []
