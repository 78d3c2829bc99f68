"""The solvers by name. Each is imported when first used, so that no command pays for numba unless it needs it."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from cellbasis.core.messages import InputError

if TYPE_CHECKING:
    from cellbasis.deconv.solvers.interface import Method

_HOMES = {
    "lm": "least_squares:LM",
    "nnls": "least_squares:NNLS",
    "qp": "least_squares:QP",
    "rlm": "rlm:METHOD",
    "svr": "svr:METHOD",
    "pert": "pert:METHOD",
    "weighted": "weighted.solver:METHOD",
}
METHODS = tuple(_HOMES)


def load_method(name: str) -> "Method":
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    method: Method = resolve_name(f"{__name__}.{_HOMES[name]}")
    return method
