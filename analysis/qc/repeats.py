"""Samples that are stored twice: under one accession, with the same values, or as one library quantified again.

Builds drop what this finds, so every rule errs towards keeping a sample.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cellbasis.analysis.qc.likeness import choose_panel, closest, known_mean, known_median, log_profiles, sketch, spread
from cellbasis.core.expression import Expression

ACCESSION = r"(?<![A-Z])(GSM\d{3,}|[SED]RR\d{6,})"
ACCESSION_COLUMNS = ("gsm", "geo_accession", "accession", "run")

LEAST_CORRELATION = 0.4
"""Pairs whose sketches correlate less are not looked at."""
SAME_VALUE = 0.005
"""The relative difference that rounding can explain."""
NOISE_FREE = 0.02
"""Replicates that deviate by less than this, in log2, were not measured but simulated."""
SAME_LIBRARY = 0.45
"""Two quantifications of one library differ by less than this share of what the closest replicates do."""
CLOSEST_DONORS = 0.065
"""And by less than this `spread`, which separate sorts do not reach, unless replicates are many and far apart."""

Sample = tuple[str, str]
Repeat = tuple[Sample, Sample, str]


@dataclass(frozen=True, eq=False)
class _Profiles:
    """A dataset on the gene panel.

    Attributes:
        logs: Samples × genes.
        overall, individual: Sketches of how each sample departs from all data, and from its type in this dataset.
        copies: The samples that have the values of an earlier one here, and which.
        noise: How far each sample is from its nearest neighbour here, at most the dataset's median.
        replicates: How many distinct samples here have each sample's type.
    """

    name: str
    values: pd.DataFrame
    types: np.ndarray
    logs: np.ndarray
    overall: np.ndarray
    individual: np.ndarray
    copies: dict[int, int]
    noise: np.ndarray
    replicates: np.ndarray

    def sample(self, position: int) -> Sample:
        return self.name, self.values.columns[position]


def find_repeats(datasets: Mapping[str, Expression]) -> pd.DataFrame:
    """A row for each sample that repeats an earlier one: `dataset`, `sample`, its original, and the `evidence`.

    Samples that were set aside neither repeat nor are repeated.
    """
    in_use = {name: _in_use(data) for name, data in datasets.items()}
    datasets = {name: data for name, data in in_use.items() if len(data.samples)}
    every = ((name, sample) for name, data in datasets.items() for sample in data.values)
    order = {sample: place for place, sample in enumerate(every)}
    originals: dict[Sample, tuple[Sample, str]] = {}

    def first(sample: Sample) -> Sample:
        return first(originals[sample][0]) if sample in originals else sample

    for one, other, evidence in (*_by_accession(datasets), *_by_values(datasets)):
        original, repeat = sorted((first(one), first(other)), key=order.__getitem__)
        if original != repeat:
            originals[repeat] = original, evidence
    rows = [(*repeat, *first(repeat), originals[repeat][1]) for repeat in sorted(originals, key=order.__getitem__)]
    return pd.DataFrame(rows, columns=["dataset", "sample", "same_as_dataset", "same_as_sample", "evidence"], dtype=str)


def _in_use(data: Expression) -> Expression:
    """Bulk samples have no `cell_type`, and count as of one."""
    data = data if "cell_type" in data.samples else replace(data, samples=data.samples.assign(cell_type=""))
    labelled = data.samples["cell_type"].notna()
    return (data if labelled.all() else data.select(labelled.index[labelled])).by_gene()


def _by_accession(datasets: Mapping[str, Expression]) -> Iterator[Repeat]:
    seen: dict[str, Sample] = {}
    for name, data in datasets.items():
        columns = [data.samples[column] for column in data.samples if column.lower() in ACCESSION_COLUMNS]
        for texts in (data.samples.index.to_series(), *columns):
            found = texts.astype("str").str.upper().str.extract(ACCESSION)[0].dropna()
            if found.empty:
                continue
            # Several cell types or donors under one accession are parts of a single-cell library.
            described = data.samples.loc[found.index].filter(["cell_type", "label", "donor"]).assign(accession=found)
            shared = described.drop_duplicates()["accession"]
            for sample, accession in found[~found.isin(shared[shared.duplicated()])].items():
                original = seen.setdefault(accession, (name, sample))
                if original != (name, sample):
                    yield (name, sample), original, f"same accession ({accession})"


def _by_values(datasets: Mapping[str, Expression]) -> Iterator[Repeat]:
    panel = choose_panel([data.values for data in datasets.values()])
    if panel.empty:
        return
    logs = {name: log_profiles(data.values, panel) for name, data in datasets.items()}
    # A little of the mean stays in, or samples that all equal it would have no sketch.
    centre = 0.98 * known_mean(np.vstack([_mean_profile(rows) for rows in logs.values()]), axis=0)
    every = (_profiles(name, data, logs[name], centre) for name, data in datasets.items())
    profiled = [data for data in every if data]
    if not profiled:
        return
    owners = [(data, position) for data in profiled for position in range(len(data.logs))]
    overall = np.vstack([data.overall for data in profiled])
    individual = np.vstack([data.individual for data in profiled])
    alone = np.concatenate([data.replicates for data in profiled]) < 2
    earlier = 0
    for data in profiled:
        for copy, original in data.copies.items():
            yield data.sample(copy), data.sample(original), "same values"
        candidates: dict[_Profiles, list[tuple[int, int]]] = defaultdict(list)
        # A sample without replicates has no individual sketch, and a mislabelled copy has a misleading one.
        alike = [
            (position, row)
            for position, row in closest(data.overall, overall[:earlier], count=1, least=LEAST_CORRELATION)
            if alone[earlier + position] or alone[row] or data.overall[position] @ overall[row] > 0.95
        ]
        for position, row in closest(data.individual, individual[:earlier], count=2, least=LEAST_CORRELATION) + alike:
            other, place = owners[row]
            candidates[other].append((position, place))
        for other, pairs in candidates.items():
            if found := _confirmed(data, other, pairs):
                found = _confirmed(data, other, _aligned_pairs(data, other, list(found))) | found
            yield from ((data.sample(here), other.sample(there), why) for (here, there), why in found.items())
        earlier += len(data.logs)


def _mean_profile(logs: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(logs).any(axis=0), known_mean(logs - known_mean(logs, axis=1), axis=0), np.nan)


def _profiles(name: str, data: Expression, logs: np.ndarray, centre: np.ndarray) -> _Profiles | None:
    """None for a noise-free simulation, whose replicates are equal without being repeats."""
    types = data.samples["cell_type"].to_numpy()
    by_type = (np.flatnonzero(types == kind) for kind in dict.fromkeys(types))
    groups = [group for group in by_type if len(group) > 1]
    residuals = np.zeros_like(logs)
    for group in groups:
        residuals[group] = logs[group] - known_mean(logs[group], axis=0)
    residuals -= known_mean(residuals, axis=1)
    if sum(map(len, groups)) > 2 and known_mean(np.abs(residuals), axis=1).max() < NOISE_FREE:
        return None

    overall = sketch(logs - centre)
    copies: dict[int, int] = {}
    for pair in closest(overall, overall, count=3, least=0.999):
        original, copy = sorted(pair)
        if original != copy and copy not in copies and _same_values(*(data.values.iloc[:, at] for at in pair)):
            copies[copy] = original
    distinct = np.setdiff1d(np.arange(len(logs)), list(copies))
    noise, replicates = np.full(len(logs), np.nan), np.zeros(len(logs), int)
    replicates[distinct] = pd.Series(types[distinct]).groupby(types[distinct]).transform("size")
    if len(distinct) > 1:
        neighbours = closest(overall[distinct], overall[distinct], count=2, least=-2)
        nearest = {one: other for one, other in reversed(neighbours) if one != other}
        rows = distinct[list(nearest)]
        noise[rows] = spread(logs[rows] - logs[distinct[list(nearest.values())]])
    noise = np.minimum(noise, known_median(noise[None])[0])
    return _Profiles(name, data.values, types, logs, overall, sketch(residuals), copies, noise, replicates)


def _aligned_pairs(data: _Profiles, other: _Profiles, repeats: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Each sample's nearest in the other dataset, once known repeats have shown how their pipelines differ."""
    here, there = np.array(repeats).T
    ratios = data.logs[here] - other.logs[there]
    offset = known_median((ratios - known_median(ratios)).T).T
    centre = known_mean(other.logs, axis=0) + 0 * offset  # NaN where either lacks the gene
    shortlists = defaultdict(list)
    for position, place in closest(sketch(data.logs - offset - centre), sketch(other.logs - centre), 20, least=0):
        shortlists[position].append(place)
    nearest = []
    for position, places in shortlists.items():
        apart = np.nan_to_num(spread(data.logs[position] - offset - other.logs[places]))
        nearest.append((apart.min(), position, places[apart.argmin()]))
    return [(position, place) for _, position, place in sorted(nearest)]


def _confirmed(data: _Profiles, other: _Profiles, pairs: list[tuple[int, int]]) -> dict[tuple[int, int], str]:
    """The evidence for those of the candidate pairs, likeliest first, that are one sample."""
    matched: dict[int, int] = {}
    for position, place in pairs:
        if place not in matched.values():
            matched.setdefault(position, place)
    here, there = np.array(list(matched), int), np.array(list(matched.values()), int)
    ratios = data.logs[here] - other.logs[there]
    ratios -= known_median(ratios)
    apart = spread(ratios)
    corrected = apart.copy()
    if len(ratios) > 1:
        # Pipelines differ gene by gene. Each half of the pairs learns that difference from the other half.
        for half in (0, 1):
            corrected[half::2] = spread(ratios[half::2] - known_median(ratios[1 - half :: 2].T).T)
    corrected = np.fmin(apart, corrected)
    noise = np.fmin(data.noise[here], other.noise[there])
    shares = corrected / np.where(noise > NOISE_FREE, noise, np.nan)
    replicates = np.array([data.replicates[here], other.replicates[there]])
    same_library = (shares < SAME_LIBRARY) & (corrected < CLOSEST_DONORS) & (replicates.max(axis=0) > 1)
    same_library |= (shares < SAME_LIBRARY / 2) & (replicates.min(axis=0) > 2)
    found = {}
    for pair, distance, share, is_repeat in zip(matched.items(), apart, shares, same_library, strict=True):
        exceptions = 0.01 if data.types[pair[0]] == other.types[pair[1]] else 0
        if not distance > SAME_VALUE and _same_values(
            data.values.iloc[:, pair[0]], other.values.iloc[:, pair[1]], exceptions
        ):
            found[pair] = "same values"
        elif is_repeat:
            found[pair] = f"same library ({1 / max(share, 0.01):.1f} times closer than replicates)"
    return found


def _same_values(one: pd.Series, other: pd.Series, exceptions: float = 0) -> bool:
    """Whether two samples agree up to scale and rounding, in all but a share of the genes that both have."""
    x, y = (side.to_numpy(float) for side in one.align(other, join="inner"))
    known = np.isfinite(x + y)
    x, y = x[known], y[known]
    if len(np.unique(x[positive := (x > 0) & (y > 0)])) < 10:
        return False
    y = y * np.median(x[positive] / y[positive])
    return bool(np.mean(~np.isclose(x, y, rtol=SAME_VALUE, atol=SAME_VALUE * np.median(x[positive]))) <= exceptions)
