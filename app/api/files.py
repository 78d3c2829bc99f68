"""Looking at files and getting them, with nothing stored."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack, overload

from cellbasis.api.inputs import BasisSource, as_basis, default_basis, matches_as_typed, tree_of
from cellbasis.api.verbs import StoreHandle, verb
from cellbasis.core.basis import BasisDescription, NamedBasis
from cellbasis.core.keywords import Meaning
from cellbasis.core.messages import Message, Option
from cellbasis.core.options import PUBLISHED
from cellbasis.core.progress import Progress, silent
from cellbasis.ingest.options import ReadKeywords, ReadOptions, Source
from cellbasis.ingest.reading import inspection
from cellbasis.ingest.reading.inspection import TableReport

if TYPE_CHECKING:
    from cellbasis.api.versions.making import NewVersion
    from cellbasis.ingest.fetch.geo_series import GeoSeries


@verb("inspect", doing="A look at {}", post="/inspections", page="")
def inspect(
    data: Source,
    basis: BasisSource | None = None,
    *,
    samples: Source | None = None,
    store: StoreHandle | None = None,
    **read: Unpack[ReadKeywords],
) -> TableReport:
    """Say how a table would be read, and store nothing.

    Args:
        data: A table of genes × samples, or a folder of quantifier output.
        basis: The matrix whose markers to look for. Default: blood, or mouse for a mouse table.
        samples: A sample sheet, to check against it.
        store: Where to find a matrix that is given by name.

    Returns:
        Its format, layout, identifiers, unit, scale, duplicate genes, bad samples and marker coverage.

    Example:
        >>> cellbasis.inspect("expression.tsv").unit
    """
    named = None if basis is None else as_basis(basis, store)
    if matches_as_typed(named):
        read["exact_genes"] = True
    options = ReadOptions(**read, samples=samples)
    return inspection.inspect(data, options, lambda table: (named or default_basis(table, store)).basis)


@verb("geo")
def geo(
    accession: str,
    folder: Annotated[str | PathLike[str] | None, Meaning(flag="--output")] = None,
    *,
    platform: str | None = None,
    store: StoreHandle | None = None,
    progress: Progress = silent,
) -> "GeoSeries":
    """Download a GEO series, with a sample sheet to review.

    Args:
        accession: The series, such as `GSE65133`.
        folder: Where to put its files. Default: a folder named after it.
        platform: Which platform, such as `GPL570`, if the series has several.
        store: Its own cell types are then proposed too.
        progress: Hears of each download.

    Returns:
        The paths of the expression file, the sample sheet and GEO's own files.

    Example:
        >>> cellbasis.deconvolve(cellbasis.geo("GSE65133").expression)
    """
    from cellbasis.ingest.fetch.geo_series import fetch_series

    return fetch_series(accession, Path(folder or accession.strip().upper()), tree_of(store), platform, progress)


@overload
def fetch(name: str, *, store: None = None) -> BasisDescription: ...
@overload
def fetch(name: str, *, store: StoreHandle) -> "NewVersion": ...
@verb(
    "basis fetch",
    doing="Downloading {}",
    post="/bases/{name}/fetch",
    label="Use a published matrix",
    form="matrices#published",
)
def fetch(
    name: Annotated[str, Meaning(choices=PUBLISHED)], *, store: StoreHandle | None = None
) -> "BasisDescription | NewVersion":
    """Download a published matrix. From then on it works by name, offline.

    Args:
        name: Which one.
        store: Also keeps it as a version.

    Returns:
        What the matrix is or, with a store, its version. The notes give its licence and citation.

    Example:
        >>> cellbasis.fetch("immunostates").citation
    """
    from cellbasis.ingest.fetch.published import fetch_basis

    if store:
        from cellbasis.api.versions.basis import Bases

        return Bases(store).fetch(name)
    basis = fetch_basis(name, tree_of(None))
    advice = Message("Fetched. Use it with ", Option("basis", name), ".")
    notes = [*basis.credits, advice]
    return replace(NamedBasis(name, None, basis).describe(), notes=notes)
