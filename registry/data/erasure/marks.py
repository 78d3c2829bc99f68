"""Knowing what was erased when a file, a sheet or a result offers it again. The store keeps only one-way hashes."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from cellbasis.core.documents import table_to_document
from cellbasis.core.hashing import hash_document
from cellbasis.core.messages import ConflictError, Message, listing, notes_to_document
from cellbasis.registry.data.erasure.mentions import Mentions, Subject, is_word, texts_in
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import erased_marks

WORD = re.compile(r"[^\W_]+")
MOST_WORDS = 8
"""In one name. A TCGA barcode has seven."""
HIGHEST_GENES, FEWEST_LEVELS = 30, 20


def of_name(name: str) -> str:
    """Punctuation does not count. Nor does letter case in a code, but the donor Day is not every day."""
    words = " ".join(WORD.findall(unicodedata.normalize("NFC", name)))
    return hash_document(["name", words.casefold() if any(map(str.isdigit, words)) else words])


def of_values(values: pd.DataFrame) -> dict[str, str]:
    """Each sample's highest genes in order, which no other sample shares, and no scale or row order changes."""
    marks, genes, table = {}, values.index.to_numpy(object), values.to_numpy()
    for place, sample in enumerate(values.columns if len(values) > HIGHEST_GENES else ()):
        amounts = np.nan_to_num(table[:, place].astype(np.float32))
        highest = amounts > np.partition(amounts, -HIGHEST_GENES - 1)[-HIGHEST_GENES - 1]
        if len(set(amounts[highest])) >= FEWEST_LEVELS:
            marks[sample] = hash_document(
                [gene for _, gene in sorted(zip(amounts[highest], genes[highest], strict=True))]
            )
    return marks


def remember(transaction: Transaction, marks: Iterable[str]) -> None:
    """In the order of the hashes, so that nothing ties a name to its values."""
    every = sorted(_stored(transaction).union(marks))
    transaction.delete(erased_marks)
    transaction.append(erased_marks, pa.table({"mark": pa.array(every, pa.string())}))


def refuse_return(
    transaction: Transaction, values: pd.DataFrame, cure: Message, names: Iterable[str] = (), *, force: bool = False
) -> None:
    """Refuse values, or any of these names, that were erased. With `force`, the values no longer count as erased."""
    if not (stored := _stored(transaction)):
        return
    found = {sample: mark for sample, mark in of_values(values).items() if mark in stored}
    if force:
        transaction.connection.execute(erased_marks.delete().where(erased_marks.c.mark.in_(found.values())))
    elif erased := dict.fromkeys([*found, *(name for name in names if of_name(name) in stored)]):
        raise ConflictError(f"This would bring back what was erased from the store: {listing(erased, 20)}. ", cure)


def names_in(transaction: Transaction, value: Any, sources: Collection[object] = ()) -> set[str]:
    """The erased names in a JSON value, but for those that a stored sheet still has for somebody or something else.

    If the value comes from known `sources`, only the sheets of those datasets, cohorts and runs count.
    """
    if not (stored := _stored(transaction)):
        return set()
    phrases = {phrase for text in set(texts_in(value)) for phrase in _phrases(text)}
    return {name for name in phrases if of_name(name) in stored and not _is_in_a_sheet(transaction, name, sources)}


def cleaned(transaction: Transaction, notes: Collection[str], *tables: pd.DataFrame) -> tuple[str, ...]:
    """Notes on their way in, such as on a sheet's row that matches no sample, without the names that were erased.

    A name in the `tables` that come with them is somebody else's.
    """
    names = names_in(transaction, notes_to_document(notes))
    if not names:
        return tuple(notes)
    own = {text for table in tables for text in texts_in(table_to_document(table))}
    return Mentions(names - own, staying=own).notes(notes, Subject("", "", related=True))


def _stored(transaction: Transaction) -> set[str]:
    return set(transaction.scalars(sa.select(erased_marks.c.mark)))


def _phrases(text: str) -> Iterator[str]:
    """Each stretch of the text that could be a name."""
    words = [word.span() for word in WORD.finditer(text)]
    for first, (start, _) in enumerate(words):
        yield from filter(is_word, (text[start:end] for _, end in words[first : first + MOST_WORDS]))


def _is_in_a_sheet(transaction: Transaction, name: str, sources: Collection[object]) -> bool:
    """As a cell, or as the start of a longer one: `S1` in a note may be part of `S1-b`."""
    start = rf'"{re.escape(json.dumps(name, ensure_ascii=False)[1:-1])}[^\pL\pN]'
    query = """
        SELECT source FROM (
            SELECT name AS source, sheet FROM sample_set_revisions JOIN sample_sets ON id = set_id
            UNION ALL SELECT id::VARCHAR, sheet FROM run_records
        ) WHERE regexp_matches(sheet, ?)"""
    holders = {source for (source,) in transaction.duckdb.execute(query, [start]).fetchall()}
    return bool(holders.intersection(map(str, sources)) if sources else holders)
