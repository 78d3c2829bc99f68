"""Looking at files and getting them, with nothing stored."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cellbasis.api.inputs import BasisSource, as_basis, tree_of
from cellbasis.core.basis import NamedBasis
from cellbasis.core.options import BUILT_IN
from cellbasis.core.progress import Progress, silent
from cellbasis.ingest.options import ReadOptions, Source

if TYPE_CHECKING:
    from cellbasis.api.store import Store
    from cellbasis.ingest.fetch.geo.series import Series


def inspect(
    data: Source, basis: BasisSource = BUILT_IN, *, store: "Store | None" = None, **read: Any
) -> dict[str, Any]:
    """What a table holds: layout, identifiers, unit, scale, duplicates, bad samples and marker coverage."""
    from cellbasis.ingest.reading import inspection

    return inspection.inspect(data, ReadOptions(**read), as_basis(basis, store).basis)


def geo(
    accession: str,
    folder: str | PathLike[str] | None = None,
    *,
    platform: str | None = None,
    store: "Store | None" = None,
    progress: Progress = silent,
) -> "Series":
    """Download a GEO series into a folder (named after it by default), with a sample sheet to review."""
    from cellbasis.ingest.fetch.geo.series import fetch_series

    return fetch_series(accession, Path(folder or accession.strip().upper()), tree_of(store), platform, progress)


def fetch(name: str, *, store: "Store | None" = None) -> dict[str, Any]:
    """Download `immunostates`, `abis-seq` or `abis-microarray` into the cache, and into the store if there is one."""
    from cellbasis.ingest.fetch.published import fetch_basis

    if store:
        return store.basis.fetch(name)
    shown = NamedBasis(name, None, fetch_basis(name, tree_of(None))).describe()
    credits = f"Licence: {shown['licence']}", f"Cite: {shown['citation']}"
    return shown | {"notes": [*credits, f"Fetched. Use it with --basis {name}."]}
