"""The weighted method. `solver` states the model; `layers` is what it shares with its builder."""

from cellbasis.deconv.solvers.weighted.solver import METHOD

__all__ = ["METHOD"]
