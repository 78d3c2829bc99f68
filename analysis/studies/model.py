"""A study as a linear model, group × time + covariates, and the contrasts that answer its question."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd

from cellbasis.analysis.stats.mixed import is_estimable
from cellbasis.analysis.studies.design import StudySamples, with_exclusions
from cellbasis.analysis.studies.sheet import encoded
from cellbasis.core.messages import InputError, Note, Option, listing

GROUP, TIME, INTERACTION = "group", "time", "group × time"
AT_ONE_TIME, IN_ONE_GROUP = "group at one time", "time in one group"
GROUP_TERMS = (INTERACTION, GROUP)
MAIN_TERMS = (*GROUP_TERMS, TIME)
EVERYONE = "all groups"


@dataclass(frozen=True, eq=False)
class StudyContrast:
    """
    Attributes:
        group, reference, time: In words. A continuous outcome is named as the group, and has no reference.
        weights: Of the model's terms, for one SD of whatever is continuous.
        per_unit: Turns that into an effect of one unit.
        sides: The weights of the samples that give the plain mean, or mean change, of the group and the reference.
    """

    term: str
    group: str
    reference: str | None
    time: str | None
    weights: np.ndarray
    per_unit: float
    sides: np.ndarray

    @property
    def key(self) -> str:
        return repr((self.term, self.group, self.reference, self.time))


@dataclass(frozen=True, eq=False)
class StudyModel:
    """`matrix` is samples × terms, and `subjects` has a code for each sample if any were measured again."""

    matrix: np.ndarray
    subjects: np.ndarray | None
    contrasts: tuple[StudyContrast, ...]
    notes: tuple[str, ...]

    @property
    def weights(self) -> np.ndarray:
        return np.column_stack([contrast.weights for contrast in self.contrasts])


@dataclass(frozen=True, eq=False)
class _Step:
    """One level of a factor, or its difference from the first, or a slope."""

    label: str
    weights: np.ndarray
    reference: str | None = None
    per_unit: float = 1.0


def build_model(study: StudySamples, adjusters: np.ndarray | None = None) -> StudyModel:
    """`adjusters` are further covariates, samples × columns."""
    groups = _columns(study.group)
    times = np.ones((len(groups), 1)) if study.time is None else _columns(study.time)
    crossed = (groups[:, :, None] * times[:, None, :]).reshape(len(groups), -1)
    matrix = np.hstack([crossed, *map(encoded, study.covariates), *([] if adjusters is None else [adjusters])])
    rank = np.linalg.matrix_rank(matrix)
    if len(matrix) <= rank:
        error = InputError(f"{len(matrix)} samples are too few for {matrix.shape[1]} terms. Use fewer covariates.")
        raise with_exclusions(error, study.left_out)

    contrasts = []
    for term, group, time, when in _questions(study, groups, times):
        weights = np.zeros(matrix.shape[1])
        weights[: crossed.shape[1]] = np.kron(group.weights, time.weights)
        sides = _sides(study, groups, times, group, time, term)
        contrasts.append(
            StudyContrast(term, group.label, group.reference, when, weights, group.per_unit * time.per_unit, sides)
        )
    estimable = is_estimable(matrix, np.column_stack([contrast.weights for contrast in contrasts]))
    lost = [contrast for contrast in compress(contrasts, ~estimable) if contrast.term in GROUP_TERMS]
    kept = tuple(compress(contrasts, estimable))
    if (lost and study.time is None) or not any(contrast.term in GROUP_TERMS for contrast in kept):
        raise _confounded(study, adjusters is not None)
    described = [f"{contrast.group} ({contrast.time or 'over all times'})" for contrast in lost]
    note = Note("lost_contrasts", "Not tested, for want of samples that show it: {which}.", which=described)
    subjects = pd.factorize(study.subject)[0] if study.design.subject else None
    return StudyModel(matrix, subjects, kept, (note,) if lost else ())


def _columns(factor: pd.Series) -> np.ndarray:
    if factor.dtype == float:
        return np.hstack([np.ones((len(factor), 1)), encoded(factor)])
    return np.asarray(np.eye(len(factor.cat.categories))[factor.cat.codes])


def _levels(factor: pd.Series) -> list[_Step]:
    if factor.dtype == float:
        return []
    return list(map(_Step, factor.cat.categories, np.eye(len(factor.cat.categories))))


def _differences(factor: pd.Series) -> list[_Step]:
    if factor.dtype == float:
        return [_Step(str(factor.name), np.array([0.0, 1.0]), None, 1 / factor.std())]
    first, *others = _levels(factor)
    return [_Step(level.label, level.weights - first.weights, first.label) for level in others]


def _questions(
    study: StudySamples, groups: np.ndarray, times: np.ndarray
) -> Iterator[tuple[str, _Step, _Step, str | None]]:
    if study.time is None:
        yield from ((GROUP, group, _Step("", np.ones(1)), None) for group in _differences(study.group))
        return
    changes = [
        (step, f"{step.reference} to {step.label}" if step.reference else f"per unit of {step.label}")
        for step in _differences(study.time)
    ]
    for group in _differences(study.group):
        yield from ((INTERACTION, group, change, when) for change, when in changes)
    for group in _differences(study.group):
        if (average := _average(study.time, times, groups[:, group.weights != 0])).any():
            yield GROUP, group, _Step("", average), None
    for change, when in changes:
        if (average := _average(study.group, groups, times[:, change.weights != 0])).any():
            yield TIME, _Step(EVERYONE, average), change, when
    for group in _differences(study.group):
        yield from ((AT_ONE_TIME, group, time, time.label) for time in _levels(study.time))
    for group in _levels(study.group):
        yield from ((IN_ONE_GROUP, group, change, when) for change, when in changes)


def _average(factor: pd.Series, columns: np.ndarray, compared: np.ndarray) -> np.ndarray:
    """Equal weights on the levels of a factor at which all that is compared was seen; or a number's mean."""
    if factor.dtype == float:
        return np.array([1.0, 0.0])
    is_seen = (np.abs(compared).T @ columns > 0).all(axis=0)
    return np.asarray(is_seen / max(is_seen.sum(), 1))


def _sides(
    study: StudySamples, groups: np.ndarray, times: np.ndarray, group: _Step, time: _Step, term: str
) -> np.ndarray:
    sides = np.zeros((2, len(groups)))
    for side, sign in zip(sides, (1, -1), strict=True):
        members = np.sign(groups @ group.weights) == sign
        if study.group.dtype == float:
            members = np.full(len(groups), sign > 0)
        if term == GROUP or (study.time is not None and study.time.dtype == float):
            side += members / max(members.sum(), 1)
            continue
        for column, weight in zip(times.T, time.weights, strict=True):
            side += weight * members * column / max(members @ column, 1)
    return sides


def _confounded(study: StudySamples, by_cells: bool) -> InputError:
    design = study.design
    others = [*design.covariates, *filter(None, [design.time]), *["the proportions"] * by_cells]
    return InputError(
        f"The covariates ({listing(others)}) fix each sample's {design.group}, so their effects cannot be told "
        "apart. Leave out the one that follows the groups or, if it names the donors, give it as ",
        Option("subject"),
        ".",
    )
