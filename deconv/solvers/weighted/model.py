"""A basis as the weighted method sees it, and the fit of a few samples to it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.deconv.solvers.interface import Floats, Mask
from cellbasis.deconv.solvers.kernels import ROW_BLOCK, packed
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.deconv.solvers.weighted.kernel import fit_samples

ASSUMED_PLATFORM_SD = 0.5
ASSUMED_TYPE_CV = 0.4
STARTING_BACKGROUND = 0.05
"""As a share of the median gene's mean."""


@dataclass(frozen=True, eq=False)
class Fits:
    """Each array has a row per sample.

    Attributes:
        precision: The inverse covariance of all unknowns, coefficients first, by the data alone.
        scale: The variance of the residuals, as a multiple of what the basis led one to expect.
        residuals: Natural log of observed over fitted, by gene. 0 where the value is missing.
        sensitivity: The part of each fitted value that is signal, and not background or floor.
        weights: The inverse variance that each residual was given. 0 where the value is missing.
    """

    coefficients: Floats
    precision: Floats
    scale: Floats
    converged: Mask
    residuals: Floats
    sensitivity: Floats
    weights: Floats


@dataclass(frozen=True, eq=False)
class GeneModel:
    """Arrays with a row per gene, as `layers` describes them, and the usual shares of the types."""

    profiles: Floats
    type_sd: Floats
    platform_sd: Floats
    floor: Floats
    background: Floats
    axes: Floats
    usual: Floats

    @classmethod
    def of(cls, basis: Basis, on_arrays: bool) -> Self:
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
            found = basis.layers.get(name, pd.DataFrame()).reindex(index=index, columns=wanted).to_numpy(float)
            return np.where(np.isnan(found), default, found)

        axes = basis.layers[layers.AXES].columns if layers.AXES in basis.layers else []
        discount = layer(layers.GENES, genes, ["discount"], 1.0)
        platform = ["array_sd" if on_arrays else "sequencing_sd"]
        return cls(
            profiles,
            discount * layer(layers.TYPE_SD, genes, columns, ASSUMED_TYPE_CV * np.abs(values)),
            (discount * layer(layers.GENES, genes, platform, ASSUMED_PLATFORM_SD))[:, 0],
            layer(layers.GENES, genes, ["floor"], typical)[:, 0],
            background,
            layer(layers.AXES, genes, axes, 0.0),
            layer(layers.USUAL_SHARES, columns, columns, 0.0),
        )

    def on_platform(self, factors: Floats) -> Self:
        """The model of a platform that multiplies each gene's signal by a known factor."""
        return replace(self, profiles=self.profiles * factors[:, None], type_sd=self.type_sd * factors[:, None])

    def fit(self, samples: Floats) -> Fits:
        """Fit samples × genes, in which NaN is missing."""
        (count, genes), types = samples.shape, len(self.usual)
        size = types + 1 + self.axes.shape[1]
        profiles = packed(self.profiles)
        rows, width = size + -size % ROW_BLOCK, profiles.shape[1]
        scaled = self._on_scale(np.maximum(samples, 0.0))
        unknowns = np.zeros((count, size))
        unknowns[:, :types], unknowns[:, types] = 1 / types, 0.5
        precision, details = np.zeros((count, rows, rows)), np.zeros((count, 3, width))
        scale, converged = np.zeros(count), np.zeros(count, bool)
        fit_samples(
            profiles,
            packed(self.type_sd**2),
            packed(self.axes),
            np.array([self.platform_sd**2, self.floor, self.background]),
            np.ascontiguousarray(self.usual),
            scaled,
            unknowns,
            precision,
            details,
            scale,
            converged,
            np.zeros((rows, width)),
            np.zeros((5, width)),
            np.zeros((5, rows + ROW_BLOCK)),
            np.zeros((size, size)),
            np.zeros((size + 3, size)),
            np.zeros(size, bool),
        )
        coefficients = np.maximum(unknowns[:, :types], 0.0)
        residuals, sensitivity, weights = details[:, :, :genes].swapaxes(0, 1)
        return Fits(coefficients, precision[:, :size, :size], scale, converged, residuals, sensitivity, weights)

    def _on_scale(self, samples: Floats) -> Floats:
        """Samples scaled so that their coefficients sum to about 1, whatever their unit."""
        relative = np.ascontiguousarray(samples / (self.profiles.mean(axis=1) + self.background + self.floor))
        level = np.nanmean(np.sqrt(relative), axis=1, keepdims=True) ** 2
        return np.ascontiguousarray(samples / np.where(level > 0, level, 1.0))
