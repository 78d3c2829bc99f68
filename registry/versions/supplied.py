"""Matrices that need no import: the built-in ones, and published ones that have been fetched.

A store takes one in as version 1 when a run or a child first depends on it. From then on the name means the store's
copy, whatever later releases ship.
"""

import gzip
import json
from dataclasses import replace
from functools import cache
from importlib.resources import files

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import NotFoundError
from cellbasis.core.messages import Verb
from cellbasis.core.options import BUILT_IN, BUILT_INS, PUBLISHED


@cache
def built_in(name: str = BUILT_IN) -> Basis:
    packed = files("cellbasis.registry.versions").joinpath(f"data/{name}.json.gz").read_bytes()
    return Basis.from_document(json.loads(gzip.decompress(packed)))


def supplied(name: str, tree: CellTypeTree) -> Basis | None:
    """None if no supplied matrix has that name. A published one must have been fetched."""
    if name in PUBLISHED:
        from cellbasis.ingest.fetch.published import cached_basis

        if (basis := cached_basis(name, tree)) is None:
            raise NotFoundError(f"{name} is not here yet. Get it with ", Verb("basis fetch", (name,)), ".")
        return basis
    return replace(built_in(name)) if name in BUILT_INS else None
