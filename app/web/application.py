"""The routes put together, and what becomes of errors."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from cellbasis.core.errors import CellbasisError
from cellbasis.registry import software
from cellbasis.web.api import special
from cellbasis.web.api.responses import ErrorResponse
from cellbasis.web.errors import explain
from cellbasis.web.pages import analysis_pages, data_pages, matrix_pages, run_pages, store_pages
from cellbasis.web.pages.rendering import refusal
from cellbasis.web.service import Service

PAGES = (run_pages, analysis_pages, matrix_pages, data_pages, store_pages)
DESCRIPTION = (
    "Send the token as `Authorization: Bearer TOKEN`. Upload a file, then name it by its id. Every other POST starts "
    "a job, which `GET /api/jobs/{job}` follows. Tables come in pages, by `limit` and `offset`."
)


def application(service: Service) -> FastAPI:
    """Only ever served behind `Guard`, which decides who is calling."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with service.jobs.running():
            async with service.uploads.kept():
                yield

    app = FastAPI(
        title="cellbasis",
        version=software().split()[-1],
        description=DESCRIPTION,
        docs_url=None,  # FastAPI's own pages load scripts from the internet
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
    )
    app.state.service = service
    app.include_router(
        special.router,
        prefix="/api",
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # for the description alone
        responses={"4XX": {"model": ErrorResponse, "description": "The cause and the cure."}},
    )
    for routes in PAGES:
        app.include_router(routes.router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("cellbasis.web", "static")], follow_symlink=True))

    async def refuse(request: Request, error: Exception) -> Response:
        response = refusal(request, *explain(error, service.private_folders))
        response.headers.update(getattr(error, "headers", None) or {})
        return response

    for kind in (CellbasisError, HTTPException, RequestValidationError, MemoryError, Exception):
        app.add_exception_handler(kind, refuse)
    return app
