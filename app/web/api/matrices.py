"""The routes for matrices and their versions."""

from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import Field

from cellbasis.api.reports import Report
from cellbasis.api.store import Store
from cellbasis.api.versions.export import packed
from cellbasis.core.errors import NotFoundError, listing
from cellbasis.core.options import PUBLISHED, Unit
from cellbasis.deconv.protocols import PROTOCOLS
from cellbasis.registry.builders import BUILDERS
from cellbasis.web.api.bodies import Body, File, Labels, Name, Parameters, ReasonBody, Text, one_of
from cellbasis.web.api.life_cycle import add_life_cycle
from cellbasis.web.api.reports import publish
from cellbasis.web.api.responses import A_FILE, JobResponse, Paging, ReportResponse, TablePage, download
from cellbasis.web.api.starting import Start, job_route
from cellbasis.web.service import Lab

router = APIRouter(tags=["Matrices"])


class ExtendBody(Body):
    datasets: Annotated[tuple[Name, ...], Field(description="None selects all, later ones included.")] = ()
    exclude: tuple[Name, ...] = ()
    cell_types: tuple[Text, ...] = ()
    add_markers: tuple[Text, ...] = ()
    ban_markers: tuple[Text, ...] = ()
    parameters: Parameters | None = None


class BuildBody(ExtendBody):
    name: Name
    builder: Annotated[Text, one_of(BUILDERS)] | None = None
    platforms: tuple[Text, ...] = ()
    batch: Text | None = None
    genes_from: Name | None = None
    force: Annotated[bool, Field(description="Build under a name in use, with an unrelated recipe.")] = False


class CalibrateBody(Body):
    cohort: Name | None = None
    datasets: tuple[Name, ...] = ()
    matched: Name | None = None
    parameters: Parameters | None = None


class ImportBasisBody(Body):
    source: File
    name: Name
    unit: Unit | None = None
    protocol: Annotated[Text, one_of(PROTOCOLS)] | None = None
    target: File | None = None
    labels: Labels | None = None


class PromoteBody(ReasonBody):
    alias: Name | None = None
    force: Annotated[bool, Field(description="Promote it even if it is less accurate.")] = False


@router.get("/bases")
def list_versions(lab: Lab, paging: Paging, name: Name | None = None) -> TablePage:
    """Every stored version with its parent and aliases, or those of one name."""
    return paging.page(lab.read(lab.store.basis.list, name))


@router.get("/status")
def status(lab: Lab, paging: Paging) -> TablePage:
    """Each matrix's promoted and latest versions, whether it is stale, and why."""
    return paging.page(lab.read(lab.store.basis.status))


def basis(lab: Lab, ref: Name) -> Report:
    """A version: `markers` with their evidence, `values`, `inputs` and each dataset's `influence`."""
    return lab.read(lab.store.reports.basis, ref, accuracy=False)


def diff(lab: Lab, before: Name, after: Name) -> Report:
    """Two versions: `summary`, `cell_types`, `genes`, `values` and `inputs`."""
    return lab.read(lab.store.reports.diff, before, after)


publish(router, "/bases/{ref}", basis)
publish(router, "/bases/{before}/diff/{after}", diff)


@router.get("/bases/{ref}/matrix.zip", **A_FILE)
def whole_matrix(lab: Lab, ref: Name) -> Response:
    """The whole matrix with its credits and lineage, to import elsewhere."""
    named = lab.store.basis.load(ref)
    return download(packed(named, lab.store), named.ref, "zip")


@router.get("/bases/{ref}/compare")
def accuracy(lab: Lab, paging: Paging, ref: Name, against: Name | None = None) -> ReportResponse:
    """Its accuracy by measured cohort beside the promoted version's, without promoting it."""
    return paging.report(Report.of("", lab.read(lab.store.basis.compare, ref, against)))


@job_route(router, "/bases")
def build(start: Start, body: BuildBody) -> JobResponse:
    """Build the next version of a matrix from stored datasets."""
    return start.verb("basis build", body.name, **start.arguments(body))


@job_route(router, "/bases/import")
def import_basis(start: Start, body: ImportBasisBody) -> JobResponse:
    """Store an uploaded matrix: a table of genes × cell types, or a whole matrix as a zip file."""
    return start.verb("basis import", body.name, **start.arguments(body))


@job_route(router, "/bases/{name}/fetch")
def fetch(start: Start, name: Name) -> JobResponse:
    """Download `immunostates`, `abis-seq` or `abis-microarray` from its authors."""
    if name not in PUBLISHED:
        raise NotFoundError(f"{name!r} is not a published matrix. Choose from {listing(PUBLISHED)}.")
    return start.verb("basis fetch", name, name)


@job_route(router, "/bases/{name}/rebuild")
def rebuild(start: Start, name: Name) -> JobResponse:
    """Run the latest version's recipe again, if its inputs have changed."""
    return start.verb("basis rebuild", name, name)


@job_route(router, "/bases/{ref}/extend")
def extend(start: Start, ref: Name, body: ExtendBody) -> JobResponse:
    """Make a child version that also draws on these datasets."""
    return start.verb("basis extend", ref, ref, **start.arguments(body))


@job_route(router, "/bases/{ref}/calibrate")
def calibrate(start: Start, ref: Name, body: CalibrateBody) -> JobResponse:
    """Make a child version that is fitted to a cohort's measured proportions, or scaled for mRNA per cell."""
    return start("basis calibrate", ref, _calibrate, ref, **start.arguments(body))


def _calibrate(ref: str, *, store: Store, **given: Any) -> dict[str, Any]:
    return {name: part for name, part in store.basis.calibrate(ref, **given).items() if name != "basis"}


@job_route(router, "/bases/{ref}/promote")
def promote(start: Start, ref: Name, body: PromoteBody) -> JobResponse:
    """Point the bare name at a version. If that is less accurate, the job fails with the `comparison`."""
    return start.verb("basis promote", ref, ref, **start.arguments(body))


add_life_cycle(router, "/bases", "basis")
