"""Arrays worked out from a dataset, kept in the store so that a rebuild reads only what is new.

An entry is filed under the hash of its dataset's values and labels, so it is never out of date, only unused.
"""

import io
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from cellbasis.core.hashing import hash_document
from cellbasis.registry.data import datasets
from cellbasis.registry.store.database import Database
from cellbasis.registry.store.schema import dataset_summaries

LEAST_GROWTH = 0.04
"""DuckDB rewrites the whole table to add a row, so a smaller addition is quicker to work out again."""

Arrays = dict[str, np.ndarray]
Key = tuple[str, str]
"""A dataset's `source_of`, and what was worked out."""


def source_of(dataset: Mapping[str, Any]) -> str:
    return hash_document([dataset["content_hash"], dataset["labels_hash"]])


class SummaryCache:
    def __init__(self, stored: dict[Key, pa.Buffer]) -> None:
        self._stored = stored
        self._added: dict[Key, Arrays] = {}

    @classmethod
    def read(cls, database: Database, sources: list[str]) -> Self:
        query = f"SELECT source, key, content FROM {dataset_summaries.name} WHERE source IN (SELECT unnest(?))"
        with database.read() as transaction:
            rows = transaction.duckdb.sql(query, params=[sources]).to_arrow_table()
        keys = zip(rows["source"].to_pylist(), rows["key"].to_pylist(), strict=True)
        return cls({key: content.as_buffer() for key, content in zip(keys, rows["content"], strict=True)})

    def __contains__(self, key: Key) -> bool:
        return key in self._added or key in self._stored

    def __getitem__(self, key: Key) -> Arrays:
        if key in self._added:
            return self._added[key]
        content = pa.BufferReader(self._stored[key])
        return {name: np.load(content) for name in np.load(content).tolist()}

    def __setitem__(self, key: Key, arrays: Arrays) -> None:
        self._added[key] = arrays

    def save(self, database: Database) -> None:
        """Keep only what comes from the datasets as they are now, so that nothing outlives an erasure."""
        added = sum(array.nbytes for arrays in self._added.values() for array in arrays.values())
        if added <= LEAST_GROWTH * sum(map(len, self._stored.values())):
            return
        packed = {key: _packed(arrays) for key, arrays in self._added.items()}
        with database.write() as transaction:
            current = [source_of(dataset) for dataset in datasets.records(transaction).values()]
            transaction.connection.execute(dataset_summaries.delete().where(dataset_summaries.c.source.not_in(current)))
            present = transaction.duckdb.execute(f"SELECT source, key FROM {dataset_summaries.name}").fetchall()
            rows = [
                {"source": source, "key": key, "content": packed[source, key]}
                for source, key in packed.keys() - set(present)
                if source in current
            ]
            if rows:
                columns = pa.schema({"source": pa.string(), "key": pa.string(), "content": pa.large_binary()})
                transaction.append(dataset_summaries, pa.Table.from_pylist(rows, columns))


def _packed(arrays: Arrays) -> bytes:
    """The names, then each array, as consecutive .npy files."""
    content = io.BytesIO()
    for array in (np.array(list(arrays)), *arrays.values()):
        np.save(content, array, allow_pickle=False)
    return content.getvalue()
