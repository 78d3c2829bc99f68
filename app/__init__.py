"""Versioned basis matrices and immune-cell deconvolution.

`deconvolve` works on tables and files alone; `Store` is the handle on a lab's database.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cellbasis.api import atlas as atlas
    from cellbasis.api import evaluate as evaluate
    from cellbasis.api.calibrate import calibrate as calibrate
    from cellbasis.api.calibrate import merges as merges
    from cellbasis.api.deconvolution import deconvolve as deconvolve
    from cellbasis.api.deconvolution import estimate as estimate
    from cellbasis.api.downstream import compare as compare
    from cellbasis.api.downstream import correct as correct
    from cellbasis.api.drawing import figures as figures
    from cellbasis.api.files import fetch as fetch
    from cellbasis.api.files import geo as geo
    from cellbasis.api.files import inspect as inspect
    from cellbasis.api.replay import replay as replay
    from cellbasis.api.store import Store as Store
    from cellbasis.core.errors import CellbasisError as CellbasisError
    from cellbasis.core.errors import InputError as InputError

# Names load on first use, so that the command line starts without pandas.
_HOMES = {
    "CellbasisError": "core.errors",
    "InputError": "core.errors",
    "Store": "api.store",
    "atlas": "api",
    "calibrate": "api.calibrate",
    "compare": "api.downstream",
    "correct": "api.downstream",
    "deconvolve": "api.deconvolution",
    "estimate": "api.deconvolution",
    "evaluate": "api",
    "fetch": "api.files",
    "figures": "api.drawing",
    "geo": "api.files",
    "inspect": "api.files",
    "merges": "api.calibrate",
    "replay": "api.replay",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cellbasis' has no attribute {name!r}")
    if _HOMES[name] == "api":
        return import_module(f"cellbasis.api.{name}")
    return getattr(import_module(f"cellbasis.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
