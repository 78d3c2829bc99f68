"""A basis as the weighted method sees it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import REMAINDER
from cellbasis.core.options import Unit
from cellbasis.deconv.solvers.interface import Floats
from cellbasis.deconv.solvers.linalg import centred_logs
from cellbasis.deconv.solvers.weighted import layers

ASSUMED_PLATFORM_SD = 0.5
ASSUMED_TYPE_CV = 0.4
STARTING_BACKGROUND = 0.05
"""As a share of the median gene's mean."""
FLOOR_MULTIPLE = 2.0
"""A new table's low values have been filtered, rounded or offset in ways that the reference's were not."""


@dataclass(frozen=True, eq=False)
class GeneModel:
    """What `layers` describes, with genes on the last axis of each array.

    Attributes:
        profiles, type_variance: Cell types × genes.
        axes: Platform axes × genes. The last is `log_lengths`.
        log_lengths: The natural log of each gene's length, centred. 0 where it is not known.
        usual: Cell types × cell types: their usual shares.
        excess: The variance that `other cell` adds to a gene that is above its fitted value, if it is a column.
        rounding: The largest step between low values that comes of rounding, and not of counting reads.
    """

    profiles: Floats
    type_variance: Floats
    sequencing_variance: Floats
    array_variance: Floats
    floor: Floats
    background: Floats
    axes: Floats
    usual: Floats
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
            FLOOR_MULTIPLE * layer(layers.GENES, genes, ["floor"], typical / FLOOR_MULTIPLE)[0],
            background,
            np.vstack([layer(layers.AXES, genes, axes, 0.0), log_lengths]),
            layer(layers.USUAL_SHARES, columns, columns, 0.0).T,
            excess if excess.any() else None,
            1.0 if unit in ("tpm", "fpkm") else 0.0,
        )

    @property
    def log_lengths(self) -> Floats:
        last: Floats = self.axes[-1]
        return last

    def on_platform(self, factors: Floats) -> Self:
        """The model of a platform that multiplies each gene's signal by a known factor."""
        return replace(
            self,
            profiles=self.profiles * factors,
            type_variance=self.type_variance * factors**2,
            excess=None if self.excess is None else self.excess * factors**2,
        )
