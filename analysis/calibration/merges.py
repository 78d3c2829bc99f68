"""The search for which cell types to merge, since types with no signal of their own cannot be estimated apart."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations, islice, product

import numpy as np
import pandas as pd

from cellbasis.analysis.calibration.mrna_fit import SETTINGS
from cellbasis.analysis.calibration.parameters import DEFAULT_MIN_R
from cellbasis.analysis.evaluation.agreement import Floats
from cellbasis.analysis.evaluation.matching import main_types, makes_up, match
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Cohort
from cellbasis.core.messages import InputError, Message, Option, Verb
from cellbasis.core.options import Level
from cellbasis.core.progress import Progress, silent
from cellbasis.core.records import Findings
from cellbasis.deconv.runner import run
from cellbasis.deconv.solvers import rlm

Group = tuple[int, ...]
Partition = tuple[Group, ...]

FEWEST_SAMPLES = 6
MOST_FITS = 12_000
SHORTLIST = 3
MOST_COMBINATIONS = 300
FINALISTS = 8
LEVELS: tuple[Level, ...] = ("broad", "lineage")


class Search:
    """The matrix and cohort, reduced to what scoring a partition of the measured types needs.

    Attributes:
        basis: A column for each measured type, and then those that were not measured, which are never merged.
        measured: Samples × measured types.
        profiles, mixtures: The matrix's genes × columns and samples × genes, on the genes that all samples hold.
    """

    def __init__(self, basis: Basis, cohort: Cohort, tree: CellTypeTree) -> None:
        if cohort.measured is None:
            raise InputError(
                "The search needs a cohort with measured proportions. Give them with ", Option("measured"), "."
            )
        result = run(cohort.expression, basis, SETTINGS)
        matched = match(result.proportions.dropna(), basis.cell_types, cohort.measured, tree)
        names = main_types(matched.columns, tree)
        measured = matched.measured[names].dropna()
        if len(names) < 2 or len(measured) < FEWEST_SAMPLES:
            raise InputError(
                f"The search needs two measured types that match the matrix, in {FEWEST_SAMPLES} samples or more; "
                f"there are {len(names)} types in {len(measured)} samples. Check the names, or give ",
                Option("labels"),
                ".",
            )
        found = result.proportions.mean().clip(lower=1e-6)
        joined = {name: matched.columns[name] for name in names}
        profiles = {name: basis.values[parts] @ found[parts] / found[parts].sum() for name, parts in joined.items()}
        rest = basis.values.drop(columns=[column for parts in joined.values() for column in parts])
        method = None if basis.method == "weighted" else basis.method  # its layers describe the columns as they were
        columns = pd.concat([pd.DataFrame(profiles), rest], axis=1)
        self.basis = Basis(columns, basis.unit, protocol=basis.protocol, method=method, target=basis.target)
        self.cohort, self.samples = cohort, measured.index
        self.absolute, self.relative = result.absolute, matched.relative
        expression = cohort.expression.select(measured.index)
        values = expression.values if expression.unit is None else expression.tpm(columns.index)
        x, y = self.basis.values.align(values.groupby(level=0).mean().dropna(), join="inner", axis=0)
        self.measured, self.profiles, self.mixtures = (np.ascontiguousarray(each, float) for each in (measured, x, y.T))

    def mixing(self, partition: Partition) -> Floats:
        """Columns × merged columns: a merged type is the mean of its members, weighted by measured proportions."""
        types, columns = self.measured.shape[1], self.basis.values.shape[1]
        weights = self.measured.mean(axis=0) + 1e-9
        mixing = np.zeros((columns, len(partition) + columns - types))
        for place, group in enumerate(partition):
            mixing[list(group), place] = weights[list(group)] / weights[list(group)].sum()
        mixing[types:, len(partition) :] = np.eye(columns - types)
        return mixing

    def screen(self, partition: Partition) -> Floats:
        """Each group's r from the paper's robust fit, without the rest of a whole run."""
        coefficients = rlm.fit(self.profiles @ self.mixing(partition), self.mixtures, False).coefficients
        if not self.absolute:
            coefficients = coefficients.clip(min=0)
            coefficients /= coefficients.sum(axis=1, keepdims=True) + 1e-300
        return self._correlations(coefficients, partition)

    def confirm(self, partition: Partition) -> Floats:
        """Each group's r under the matrix's own protocol and method."""
        merged = replace(self.basis, values=(self.basis.values @ self.mixing(partition)).rename(columns=str))
        estimates = run(self.cohort.expression, merged, SETTINGS).proportions.loc[self.samples]
        return self._correlations(estimates.to_numpy(), partition)

    def _correlations(self, estimates: Floats, partition: Partition) -> Floats:
        estimates = estimates[:, : len(partition)]
        if self.relative:
            estimates = estimates / (estimates.sum(axis=1, keepdims=True) + 1e-300)
        measured = self.measured @ (self.mixing(partition)[: self.measured.shape[1], : len(partition)] > 0)
        x, y = estimates - estimates.mean(axis=0), measured - measured.mean(axis=0)
        r: Floats = (x * y).sum(axis=0) / (np.sqrt((x * x).sum(axis=0) * (y * y).sum(axis=0)) + 1e-300)
        return r


def search_merges(
    basis: Basis,
    cohort: Cohort,
    tree: CellTypeTree,
    *,
    min_r: float = DEFAULT_MIN_R,
    named_only: bool = False,
    progress: Progress = silent,
) -> Findings:
    """The partition of the measured types with the highest Σ(r − min_r), so that a type stays apart if it earns that.

    Every partition of one broad class is tried with the other classes unmerged, then combinations of each class's
    best few. The winner's groups then go through the same steps within each lineage. The genes stay as they are.
    """
    if not 0 <= min_r < 1:
        raise InputError(Option("min_r"), f" must be at least 0 and below 1, not {min_r}.")
    search = Search(basis, cohort, tree)
    names = list(search.basis.values.columns[: search.measured.shape[1]])
    unmerged: Partition = tuple((place,) for place in range(len(names)))
    best = unmerged
    tried: dict[Group, list[float]] = {}

    @cache
    def name_of(group: Group) -> str:
        return _name(group, names, tree)

    @cache
    def screened(partition: Partition) -> float:
        r = search.screen(partition)
        for group, value in zip(partition, r, strict=True):
            tried.setdefault(group, []).append(value)
        return float((r - min_r).sum())

    def merit(groups: Partition, others: Partition = ()) -> float:
        allowed = len(groups + others) > 1 and not (named_only and any(name_of(group) not in tree for group in groups))
        return screened(tuple(sorted(groups + others))) if allowed else -np.inf

    most = max(MOST_FITS // len(search.samples), 1)
    for level in LEVELS:
        classes: dict[str, list[Group]] = {}
        for group in best:
            classes.setdefault(tree.at_level(names[group[0]], level), []).append(group)
        shortlists = []
        for done, groups in enumerate(classes.values(), start=1):
            others = tuple(group for group in best if group not in groups)
            shortlists.append(ranked(groups, partial(merit, others=others), most)[:SHORTLIST])
            progress(f"Trying merges within each {level} type", done, len(classes))
        while np.prod([len(shortlist) for shortlist in shortlists], dtype=float) > min(most, MOST_COMBINATIONS):
            max(shortlists, key=len).pop()
        combined = sorted((sum(parts, ()) for parts in product(*shortlists)), key=merit, reverse=True)
        finalists = [partition for partition in combined[:FINALISTS] if merit(partition) > -np.inf]
        best = max([best, *finalists], key=lambda partition: (search.confirm(partition) - min_r).sum())

    apart = search.confirm(unmerged)
    chosen = [
        {"cell_type": name_of(group), "members": " + ".join(names[place] for place in group)}
        | {"measured": search.measured[:, list(group)].sum(axis=1).mean(), "r": r, "r_apart": apart[list(group)].mean()}
        for group, r in sorted(zip(best, search.confirm(best), strict=True))
    ]
    candidates = [
        {"cell_type": name_of(group), "partitions": len(r), "mean_r": np.mean(r), "sd_r": np.std(r)}
        | {"chosen": group in best}
        for group, r in tried.items()
    ]
    tables = {
        "merges": pd.DataFrame(chosen),
        "candidates": pd.DataFrame(candidates).sort_values("mean_r", ascending=False, ignore_index=True),
    }
    note = f"These merges were chosen on the {len(search.samples)} samples that score them, so their r is flattered."
    wanted = [name_of(group) for group in sorted(best)]
    how = Message("Some of these merges are no type of the tree. ", Option("named_only"), " keeps to those that are.")
    if all(name in tree for name in wanted):
        how = Message("To make this matrix, name these cell types to ", Verb("basis build"), ".")
    return Findings("merges", tables, (note, how))


def ranked(groups: list[Group], merit: Callable[[Partition], float], most: int) -> list[Partition]:
    """Ways to merge the groups, best first: all of them or, past `most`, a beam of one merge at a time."""
    found = list(islice(partitions(groups), most + 1))
    if len(found) > most:
        beam = found = [tuple(sorted(groups))]
        while len(beam[0]) > 1:
            merged = dict.fromkeys(coarser for partition in beam for coarser in _one_merge(partition))
            beam = sorted(merged, key=merit, reverse=True)[:SHORTLIST]
            found = found + beam
    return sorted(found, key=merit, reverse=True)


def partitions(groups: Sequence[Group]) -> Iterator[Partition]:
    if not groups:
        yield ()
    else:
        first = groups[0]
        for rest in partitions(groups[1:]):
            yield (first, *rest)
            for place, group in enumerate(rest):
                yield (*rest[:place], tuple(sorted(first + group)), *rest[place + 1 :])


def _one_merge(partition: Partition) -> Iterator[Partition]:
    for one, other in combinations(partition, 2):
        yield tuple(sorted([tuple(sorted(one + other)), *(group for group in partition if group not in (one, other))]))


def _name(group: Group, names: list[str], tree: CellTypeTree) -> str:
    """The narrowest type of the tree that is just these members, or else their names joined."""
    members = [names[place] for place in group]
    exact = [
        name
        for name in tree.types
        if members == [other for other in names if tree.covers(name, other)] and makes_up(name, members, tree)
    ]
    return max(exact, key=lambda name: (name in members, len(tree.path(name)))) if exact else " + ".join(members)
