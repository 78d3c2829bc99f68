"""The Dynamic Hybrid tree cut (Langfelder, Zhang and Horvath 2008, Bioinformatics 24:719, and its supplement).

Going up the dendrogram, a branch stays a cluster of its own if it is large enough, its core (the objects that
joined first) is tight, and a gap parts that core from the height at which the branch joins the rest. Objects left
over then go to the nearest cluster below the point where they joined.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from cellbasis.core.messages import InputError, Option

CORE_SCATTER = (0.64, 0.73, 0.82, 0.91, 0.95)
"""By `deep_split`: the widest core, as a share of the way from the low merges to the cut."""


@dataclass(eq=False)
class _Branch:
    """A plain branch has `objects`, in the order of joining. A composite one has the `clusters` below it."""

    size: int
    objects: list[int] = field(default_factory=list)
    clusters: list["_Branch"] = field(default_factory=list)


class _Criteria:
    def __init__(self, heights: np.ndarray, distances: np.ndarray, min_size: int, share: float) -> None:
        low = heights[max(round(len(heights) * 0.05), 1) - 1]
        reach = 0.99 * (heights[-1] - low)
        self.distances, self.min_size, self.cut = distances, min_size, low + reach
        self.max_scatter, self.min_gap = low + share * reach, 0.75 * (1 - share) * reach

    def is_distinct(self, branch: _Branch, height: float) -> bool:
        """Whether a plain branch that joins the rest at `height` has the shape of a cluster, whatever its size."""
        base = self.min_size / 2 + 1
        core = branch.objects[: int(base + np.sqrt(branch.size - base))] if branch.size > base else branch.objects
        scatter = self.distances[np.ix_(core, core)].sum() / (len(core) * (len(core) - 1))
        return bool(scatter <= self.max_scatter and height - scatter >= self.min_gap)

    def stands_alone(self, branch: _Branch, height: float) -> bool:
        return bool(branch.clusters) or (branch.size >= self.min_size and self.is_distinct(branch, height))


def cut_tree(linkage: np.ndarray, distances: np.ndarray, min_size: int = 20, deep_split: int = 1) -> np.ndarray:
    """Each object's cluster: 1 is the largest, and 0 is none.

    Args:
        linkage: SciPy's, made from the square matrix `distances`.
    """
    if deep_split not in range(len(CORE_SCATTER)) or min_size < 2:
        raise InputError(Option("deep_split"), " must be from 0 to 4, and ", Option("min_size"), " at least 2.")
    criteria = _Criteria(linkage[:, 2], distances, min_size, CORE_SCATTER[deep_split])
    clusters, strays = _find_clusters(linkage, criteria)

    labels = np.zeros(len(distances), int)
    numbers = {cluster: number for number, cluster in enumerate(clusters, 1)}
    for cluster, number in numbers.items():
        labels[cluster.objects] = number
    widths = {c: distances[np.ix_(c.objects, c.objects)].sum(axis=1).max() / (c.size - 1) for c in clusters}
    members = {cluster: np.array(cluster.objects) for cluster in clusters}
    for objects, below in strays:
        to_each = distances[objects].mean(axis=0)
        away = [to_each[members[cluster]].mean() for cluster in below]
        nearest = below[int(np.argmin(away))]
        if min(away) < max(widths[nearest], criteria.cut):
            labels[objects] = numbers[nearest]

    by_size = np.argsort(-np.bincount(labels, minlength=len(clusters) + 1)[1:], kind="stable")
    return np.concatenate([[0], by_size.argsort() + 1])[labels]


def _find_clusters(
    linkage: np.ndarray, criteria: _Criteria
) -> tuple[list[_Branch], list[tuple[list[int], list[_Branch]]]]:
    """The clusters, and the strays with the clusters that they may join. A small, tight branch moves as one."""
    count = len(linkage) + 1
    tops = {place: _Branch(1, [place]) for place in range(count)}
    lots: dict[int, int] = {}
    homes: dict[int, list[_Branch]] = {}
    for step, (left, right, height, _) in enumerate(linkage[linkage[:, 2] <= criteria.cut]):
        minor, major = sorted((tops.pop(int(left)), tops.pop(int(right))), key=lambda branch: branch.size)
        if criteria.stands_alone(minor, height):
            if criteria.stands_alone(major, height):
                below = [*(minor.clusters or [minor]), *(major.clusters or [major])]
                tops[count + step] = _Branch(minor.size + major.size, clusters=below)
                continue
            minor, major = major, minor
        if minor.size > 1 and criteria.is_distinct(minor, height):  # it failed on size alone
            lots.update({place: step for place in minor.objects if place not in lots})
        if major.clusters:
            homes.update(dict.fromkeys(minor.objects, major.clusters))
        else:
            major.objects += minor.objects
        major.size += minor.size
        tops[count + step] = major
    standing = [top for top in tops.values() if criteria.stands_alone(top, criteria.cut)]
    together = defaultdict(list)
    for place in homes:
        together[lots.get(place, -1 - place)].append(place)
    strays = [(objects, homes[objects[0]]) for objects in together.values()]
    return [cluster for top in standing for cluster in top.clusters or [top]], strays
