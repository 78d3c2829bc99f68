"""The solvers by name. Each is imported when first used, so that no command pays for numba unless it needs it."""

from importlib import import_module
from typing import TYPE_CHECKING

from cellbasis.core.errors import InputError

if TYPE_CHECKING:
    from cellbasis.deconv.solvers.interface import Method

METHODS = (
    "lm",
    "nnls",
    "qp",
    "rlm",
    "svr",
    "pert",
    "weighted",
)


def load_method(name: str) -> "Method":
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    method: Method = import_module(f"cellbasis.deconv.solvers.{name}").METHOD
    return method
