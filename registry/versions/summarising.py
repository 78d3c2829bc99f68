"""The summaries that a weighted build reads, without the samples that are set aside or that repeat another.

Every step is a function of the datasets alone, and is looked up before it is computed. So a rebuild gives what a
build from nothing would.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from cellbasis.analysis.qc.repeats import find_repeats
from cellbasis.analysis.qc.screen import PROBE_FORMAT, Screen, probe
from cellbasis.core.expression import Expression
from cellbasis.core.hashing import hash_document
from cellbasis.core.progress import Progress, silent
from cellbasis.deconv.parallel import available_cores, in_threads, one_blas_thread
from cellbasis.registry.data import snapshots
from cellbasis.registry.store.database import Database
from cellbasis.registry.versions import steps
from cellbasis.registry.versions.summary_cache import Key, SummaryCache, source_of
from cellbasis.registry.versions.versions import Inputs

MOST_THREADS = 8


def summaries(database: Database, inputs: Inputs, progress: Progress) -> tuple[dict[str, steps.Summary], list[str]]:
    """By name, in the order of `inputs`, with notes on the repeats. A dataset with no sample left has none."""
    if not inputs:
        return {}, []
    sources = [source_of(used) for used in inputs]
    datasets = _Datasets(database, inputs, sources, SummaryCache.read(database, sources))
    with one_blas_thread("summaries"):
        datasets.read_new(progress)
        groups = datasets.suspect_groups()
    repeats = [repeat for group in groups for repeat in datasets.repeats_in(group)]
    found = {}
    for place, used in enumerate(inputs):
        summary = datasets.summary(place, sorted(sample for owner, sample, _ in repeats if owner == place))
        if summary:
            found[used["name"]] = summary
    datasets.cache.save(database)
    counts = Counter((inputs[owner]["name"], inputs[original]["name"]) for owner, _, original in sorted(repeats))
    return found, [
        f"{count} samples of {name} repeat samples of {original}, and count once."
        for (name, original), count in counts.items()
    ]


@dataclass(frozen=True)
class _Datasets:
    """Datasets go by their place in `inputs`, and samples by theirs among those that are not set aside."""

    database: Database
    inputs: Inputs
    sources: list[str]
    cache: SummaryCache

    def read_new(self, progress: Progress) -> None:
        """Probe and summarise each dataset that has not been, while the next ones are being read."""

        def work(place: int, data: Expression) -> None:
            self.cache[self._probe_key(place)] = probe(data)
            self.cache[self._summary_key(place, [])] = _summarised(data)

        keys = [(self._probe_key(place), self._summary_key(place, [])) for place in range(len(self.inputs))]
        new = [place for place, pair in enumerate(keys) if not all(key in self.cache for key in pair)]
        with ThreadPoolExecutor(_threads()) as pool:
            pending = []
            for place, data in self._load(new):
                pending.append(pool.submit(work, place, data))
                if len(pending) > 2 * snapshots.DATASETS_PER_LOCK:  # bounds the datasets held in memory
                    pending[-2 * snapshots.DATASETS_PER_LOCK].result()
                progress("Reading datasets", len(pending), len(new))
            for job in pending:
                job.result()

    def suspect_groups(self) -> list[list[int]]:
        """Groups of datasets within which samples may repeat. None repeats between groups."""
        keys = [self._key(place, "suspects", range(place)) for place in range(len(self.inputs))]
        if new := [place for place, key in enumerate(keys) if key not in self.cache]:
            screen = Screen([self.cache[self._probe_key(place)] for place in range(len(keys))])
            for place, found in zip(new, in_threads(screen.suspects, new, _threads()), strict=True):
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
            loaded = {str(member): data for member, (_, data) in enumerate(self._load(group))}
            rows = [
                (int(row.dataset), loaded[row.dataset].samples.index.get_loc(row.sample), int(row.same_as_dataset))
                for row in find_repeats(loaded).itertuples()
            ]
            self.cache[key] = {"rows": np.array(rows, int)}
        return [(group[owner], sample, group[original]) for owner, sample, original in self.cache[key]["rows"].tolist()]

    def summary(self, place: int, repeats: list[int]) -> steps.Summary:
        key = self._summary_key(place, repeats)
        if key not in self.cache:
            [(_, data)] = self._load([place])
            self.cache[key] = _summarised(data.select(data.samples.index.delete(repeats)))
        return self.cache[key]

    def _load(self, places: list[int]) -> Iterator[tuple[int, Expression]]:
        for start in range(0, len(places), snapshots.DATASETS_PER_LOCK):
            batch = places[start : start + snapshots.DATASETS_PER_LOCK]
            revisions = {self.inputs[place]["name"]: self.inputs[place]["revision"] for place in batch}
            for place, data in zip(batch, snapshots.load(self.database, revisions, silent).values(), strict=True):
                labelled = data.samples["cell_type"].notna()
                yield place, data if labelled.all() else data.select(labelled.index[labelled])

    def _probe_key(self, place: int) -> Key:
        return self._key(place, "probe", ())

    def _summary_key(self, place: int, repeats: list[int]) -> Key:
        return self.sources[place], f"summary {steps.SUMMARY_FORMAT} {hash_document(repeats)}"

    def _key(self, place: int, what: str, beside: Iterable[int]) -> Key:
        return self.sources[place], f"{what} {PROBE_FORMAT} {hash_document([self.sources[other] for other in beside])}"


def _threads() -> int:
    return min(available_cores(), MOST_THREADS)


def _summarised(data: Expression) -> steps.Summary:
    return steps.summarise(data) if len(data.samples) else {}
