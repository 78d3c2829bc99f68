"""The summaries that a weighted build reads, without the samples that are set aside or that repeat another.

Every step is a function of the datasets alone, and is looked up before it is computed. So a rebuild gives what a
build from nothing would. An entry is filed under the hash of its dataset's values and labels, so it is never out of
date, only unused.
"""

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from cellbasis.analysis.qc.repeats import find_repeats
from cellbasis.analysis.qc.screen import PROBE_FORMAT, Screen, probe
from cellbasis.core.expression import Expression
from cellbasis.core.hashing import hash_document
from cellbasis.core.progress import Progress
from cellbasis.deconv.parallel import available_cores, chunks, in_threads, one_blas_thread
from cellbasis.registry.builders.weighted.summaries import SUMMARY_FORMAT, Summary, summarise
from cellbasis.registry.data.datasets import DATASETS_PER_LOCK, labelled, records, repeats_note, stream
from cellbasis.registry.store.database import Database
from cellbasis.registry.store.schema import dataset_summaries
from cellbasis.registry.versions.versions import Inputs

MOST_THREADS, MOST_IN_MEMORY = 8, 32
LEAST_GROWTH = 0.04
"""DuckDB rewrites the whole table to add a row, so a smaller addition is quicker to work out again."""

Arrays = dict[str, np.ndarray]
Key = tuple[str, str]
"""A dataset's `source_of`, and what was worked out."""


def source_of(dataset: Mapping[str, Any]) -> str:
    return hash_document([dataset["content_hash"], dataset["labels_hash"]])


class SummaryCache(dict[Key, Arrays]):
    """Holds what has been worked out here, and looks in the store's for the rest."""

    def __init__(self, database: Database, sources: list[str]) -> None:
        query = f"SELECT source, key, content FROM {dataset_summaries.name} WHERE source IN (SELECT unnest(?))"
        with database.read() as transaction:
            rows = transaction.duckdb.sql(query, params=[sources]).to_arrow_table()
        keys = zip(rows["source"].to_pylist(), rows["key"].to_pylist(), strict=True)
        self._stored = {key: content.as_buffer() for key, content in zip(keys, rows["content"], strict=True)}

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self._stored

    def __missing__(self, key: Key) -> Arrays:
        content = pa.BufferReader(self._stored[key])
        return {name: np.load(content) for name in np.load(content).tolist()}

    def save(self, database: Database) -> None:
        """Keep only what comes from the datasets as they are now, so that nothing outlives an erasure."""
        added = sum(array.nbytes for arrays in self.values() for array in arrays.values())
        if added <= LEAST_GROWTH * sum(map(len, self._stored.values())):
            return
        packed = {key: _packed(arrays) for key, arrays in self.items()}
        with database.write() as transaction:
            current = [source_of(dataset) for dataset in records(transaction).values()]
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


@contextmanager
def summaries(database: Database, inputs: Inputs, progress: Progress) -> Iterator[tuple[dict[str, Summary], list[str]]]:
    """By name, in the order of `inputs`, with notes on the repeats. A dataset with no sample left has none."""
    datasets = _Datasets(database, inputs)
    with one_blas_thread("summaries"):
        datasets.read_new(progress)
        groups = datasets.suspect_groups()
    repeats = [repeat for group in groups for repeat in datasets.repeats_in(group)]
    found = {}
    for place, used in enumerate(inputs):
        summary = datasets.summary(place, sorted(sample for owner, sample, _ in repeats if owner == place))
        if summary:
            found[used["name"]] = summary
    counts = Counter((inputs[owner]["name"], inputs[original]["name"]) for owner, _, original in sorted(repeats))
    with ThreadPoolExecutor(1) as pool:  # storing them takes about as long as the fit, which is mostly on one core
        saving = pool.submit(datasets.cache.save, database)
        yield found, [repeats_note(count, *names) for names, count in counts.items()]
        saving.result()


class _Datasets:
    """Datasets go by their place in `inputs`, and samples by theirs among those that are not set aside."""

    def __init__(self, database: Database, inputs: Inputs) -> None:
        self.database, self.inputs, self.sources = database, inputs, [source_of(used) for used in inputs]
        self.cache, self.threads = SummaryCache(database, self.sources), min(available_cores(), MOST_THREADS)

    def read_new(self, progress: Progress) -> None:
        """Probe and summarise each dataset that has not been. Each thread reads its own, a few at a time."""
        keys = [(self._key(place, "probe"), self._summary_key(place, [])) for place in range(len(self.inputs))]
        new = [place for place, pair in enumerate(keys) if not all(key in self.cache for key in pair)]
        size = min(1 + len(new) // (2 * self.threads), MOST_IN_MEMORY // self.threads, DATASETS_PER_LOCK)

        def work(batch: slice) -> None:
            for place, data in zip(new[batch], self._load(new[batch]), strict=True):
                self.cache[keys[place][0]], self.cache[keys[place][1]] = probe(data), summarise(data)

        def in_datasets(task: str, batches: int, _: int) -> None:
            progress(task, min(batches * size, len(new)), len(new))

        in_threads(work, chunks(len(new), size), self.threads, in_datasets, "Reading datasets")

    def suspect_groups(self) -> list[list[int]]:
        """Groups of datasets within which samples may repeat. None repeats between groups."""
        keys = [self._key(place, "suspects", range(place)) for place in range(len(self.inputs))]
        if new := [place for place, key in enumerate(keys) if key not in self.cache]:
            screen = Screen([self.cache[self._key(place, "probe")] for place in range(len(keys))])
            for place, found in zip(new, in_threads(screen.suspects, new, self.threads), strict=True):
                self.cache[keys[place]] = {"places": np.array(found, int)}
        groups: list[set[int]] = []
        for place, key in enumerate(keys):
            if suspects := set(self.cache[key]["places"].tolist()):
                joined = suspects.union([place], *(group for group in groups if group & suspects))
                groups = [*(group for group in groups if not group & suspects), joined]
        return [sorted(group) for group in groups]

    def repeats_in(self, group: list[int]) -> list[tuple[int, int, int]]:
        """For each repeated sample: its dataset, its place there, and the dataset of its original."""
        key = self._key(group[-1], "repeats", group)
        if key not in self.cache:
            loaded = {str(member): data for member, data in enumerate(self._load(group))}
            rows = [
                (int(row.dataset), loaded[row.dataset].samples.index.get_loc(row.sample), int(row.same_as_dataset))
                for row in find_repeats(loaded).itertuples()
            ]
            self.cache[key] = {"rows": np.array(rows, int)}
        return [(group[owner], sample, group[original]) for owner, sample, original in self.cache[key]["rows"].tolist()]

    def summary(self, place: int, repeats: list[int]) -> Summary:
        key = self._summary_key(place, repeats)
        if key not in self.cache:
            [data] = self._load([place])
            self.cache[key] = summarise(data.select(data.samples.index.delete(repeats)))
        return self.cache[key]

    def _load(self, places: list[int]) -> Iterator[Expression]:
        revisions = {self.inputs[place]["name"]: self.inputs[place]["revision"] for place in places}
        return map(labelled, stream(self.database, revisions))

    def _summary_key(self, place: int, repeats: list[int]) -> Key:
        return self.sources[place], f"summary {SUMMARY_FORMAT} {hash_document(repeats)}"

    def _key(self, place: int, what: str, beside: Iterable[int] = ()) -> Key:
        return self.sources[place], f"{what} {PROBE_FORMAT} {hash_document([self.sources[other] for other in beside])}"
