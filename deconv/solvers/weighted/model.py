"""A basis as the weighted method sees it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import REMAINDER
from cellbasis.core.options import Unit
from cellbasis.deconv.solvers.interface import Floats, Problem
from cellbasis.deconv.solvers.linalg import centred_logs
from cellbasis.deconv.solvers.weighted import layers

VARIANCES = ("type_variance", "sequencing_variance", "array_variance")
ASSUMED_PLATFORM_SD = 0.5
ASSUMED_TYPE_CV = 0.4
STARTING_BACKGROUND = 0.05
"""As a share of the median gene's mean."""
SUBSET_FLOOR = 0.1
"""As a share of the floor for broad types."""
FLOOR_MULTIPLE = 2.0
"""A new table's low values have been filtered, rounded or offset in ways that the reference's were not."""


@dataclass(frozen=True, eq=False)
class GeneModel:
    """What `layers` describes, with genes on the last axis of each array.

    Attributes:
        profiles, type_variance: Cell types × genes.
        axes: Platform axes × genes. The last is `log_lengths`.
        log_lengths: The natural log of each gene's length, centred. 0 where it is not known.
        excess: The variance that `other cell` adds to a gene that is above its fitted value, if it is a column.
        rounding: The largest step between low values that comes of rounding, and not of counting reads.
    """

    profiles: Floats
    type_variance: Floats
    sequencing_variance: Floats
    array_variance: Floats
    discount: Floats
    floor: Floats
    background: Floats
    axes: Floats
    excess: Floats | None
    rounding: float

    @classmethod
    def of(cls, basis: Basis, lengths: Floats | None = None, unit: Unit | None = None) -> Self:
        """Where the basis lacks a layer, every gene is trusted alike, and the floor is the median gene's mean."""
        values = basis.values.to_numpy()
        genes, columns = basis.values.index, basis.values.columns
        profiles = np.maximum(values, 0.0)
        means = profiles.mean(axis=1)
        typical = float(np.median(means[means > 0])) if means.any() else 1.0
        background = np.full(len(genes), STARTING_BACKGROUND * typical)
        if basis.unit == "intensity" or values.min() < 0:
            # An array's lowest value for a gene is mostly that array's background, which the sample need not share.
            lowest = values.min(axis=1)
            profiles, background = values - lowest[:, None], np.abs(lowest)

        def layer(name: str, index: pd.Index, wanted: pd.Index | list[str], default: Floats | float) -> Floats:
            found = np.full((len(index), len(wanted)), np.nan)
            if name in basis.layers:
                found = basis.layers[name].reindex(index=index, columns=wanted).to_numpy(float)
            return np.ascontiguousarray(np.where(np.isnan(found), default, found).T)

        axes = basis.layers[layers.AXES].columns if layers.AXES in basis.layers else []
        discount = layer(layers.GENES, genes, ["discount"], 1.0)
        sequencing, array = discount * layer(layers.GENES, genes, ["sequencing_sd", "array_sd"], ASSUMED_PLATFORM_SD)
        is_remainder = np.array([basis.cell_types.get(column) == REMAINDER for column in columns])
        excess = is_remainder[:, None] * layer(layers.UNKNOWN, genes, ["excess"], 0.0) ** 2
        log_lengths = np.zeros(len(genes)) if lengths is None else centred_logs(lengths)
        return cls(
            np.ascontiguousarray(profiles.T),
            (discount * layer(layers.TYPE_SD, genes, columns, ASSUMED_TYPE_CV * np.abs(values))) ** 2,
            sequencing**2,
            array**2,
            discount[0],
            FLOOR_MULTIPLE * layer(layers.GENES, genes, ["floor"], typical / FLOOR_MULTIPLE)[0],
            background,
            np.vstack([layer(layers.AXES, genes, axes, 0.0), log_lengths]),
            excess if excess.any() else None,
            1.0 if unit in ("tpm", "fpkm") else 0.0,
        )

    @property
    def log_lengths(self) -> Floats:
        last: Floats = self.axes[-1]
        return last

    def for_subsets(self) -> Self:
        """With more weight on low genes and weak markers, which are most of what parts one subset from another.

        They are also what a filter or a shallow library takes away, so they must not set a broad type's total.
        """
        variances = {name: getattr(self, name) / self.discount for name in VARIANCES}
        return replace(self, floor=SUBSET_FLOOR * self.floor, **variances)

    def on_platform(self, factors: Floats) -> Self:
        """The model of a platform that multiplies each gene's signal by a known factor."""
        return replace(
            self,
            profiles=self.profiles * factors,
            type_variance=self.type_variance * factors**2,
            excess=None if self.excess is None else self.excess * factors**2,
        )


def with_states(problem: Problem) -> tuple[Problem, Floats]:
    """The problem with a column for each state, and states × the basis's own columns, 1 where the first is part.

    One profile would have to stand for any blend of a type's states, and what it missed would go to other types.
    """
    basis = problem.basis
    columns = basis.values.columns
    if layers.STATES not in basis.layers:
        return problem, np.eye(len(columns))
    stored = basis.layers[layers.STATES].reindex(basis.values.index).fillna(1.0)
    ratios, owners = {}, []
    for column in columns:
        states = [name for name in stored if _is_state_of(name, column, columns)]
        # The first state keeps the column's name, which is then the name of their sum in flags.
        for place, ratio in enumerate([stored[name] for name in states] or [1.0]):
            ratios[states[place] if place else column] = ratio
            owners.append(column)
    multiples = pd.DataFrame(ratios, basis.values.index)
    names = multiples.columns
    into_columns = np.equal.outer(owners, columns.to_numpy()).astype(float)

    def by_state(table: pd.DataFrame) -> pd.DataFrame:
        return table.reindex(columns=owners).set_axis(names, axis=1)

    tables = dict(basis.layers)
    if layers.TYPE_SD in tables:
        values = by_state(basis.values)
        tables[layers.TYPE_SD] = by_state(tables[layers.TYPE_SD]) * (values * multiples + 1) / (values + 1)
    if layers.USUAL_SHARES in tables:
        usual = by_state(tables[layers.USUAL_SHARES]).reindex(owners).set_axis(names)
        tables[layers.USUAL_SHARES] = usual.mul(~pd.Index(owners).duplicated(keep=False), axis=0)
    cell_types = {name: basis.cell_types.get(owner, owner) for name, owner in zip(names, owners, strict=True)}
    expanded = replace(basis, values=by_state(basis.values) * multiples, cell_types=cell_types, layers=tables)
    return replace(problem, basis=expanded, groups=into_columns @ problem.groups), into_columns


def _is_state_of(name: str, column: str, columns: pd.Index) -> bool:
    """A state that has since been given a column of its own is no longer part of the first."""
    owner, _, subset = name.partition(": ")
    return owner == column and subset not in columns
