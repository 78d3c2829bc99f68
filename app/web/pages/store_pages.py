"""Is the store sound, who changed what, and how is a job getting on?"""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from cellbasis.api.verbs import TOPICS
from cellbasis.web.api.schemas import Number, Text
from cellbasis.web.pages import choices
from cellbasis.web.pages.rendering import Page, environment, render, rows, segment
from cellbasis.web.service import Lab
from cellbasis.web.wording import result_page

router = APIRouter()
NUMBERED_PAGES = {"run": "runs", "analysis": "analyses", "evaluation": "evaluations"}


@router.get("/static/base.css")
def shared_style() -> Response:
    return Response(environment().get_template("base.css").render(), media_type="text/css")


@router.get("/maintenance")
def maintenance(lab: Lab, show: Page) -> Response:
    return show(
        "store/maintenance.html",
        datasets=[row["name"] for row in choices.datasets(lab, retired_too=True)],
        cohorts=lab.read(lab.store.cohort.list)["name"].tolist(),
        n_matrices=len({row["name"] for row in choices.versions(lab)}),
        n_runs=len(lab.read(lab.store.runs.list)),
        donor_column=lab.read(lab.store.donor_column),
        auto_rebuild=lab.read(lab.store.basis.auto_rebuild),
    )


@router.get("/activity")
def activity(lab: Lab, show: Page, search: Text = "", subject: Text = "") -> Response:
    present = {
        "dataset": {row["name"] for row in choices.datasets(lab, retired_too=True)},
        "cohort": set(lab.read(lab.store.cohort.list)["name"]),
        "basis": {row["name"] for row in choices.versions(lab)},
    }

    def page_of(action: str, name: str) -> str | None:
        """None for what has no page, or has been renamed or removed since."""
        group, (noun, _, number) = action.partition(" ")[0], name.partition(" ")
        if group in present:
            return f"{TOPICS[group].pages}/{segment(name)}" if name.partition("@")[0] in present[group] else None
        return f"{NUMBERED_PAGES[noun]}/{number}" if noun in NUMBERED_PAGES and number.isdecimal() else None

    entries = lab.read(lab.store.log, subject or None, search=search).iloc[::-1]
    return show("store/activity.html", entries=entries, page_of=page_of)


@router.get("/jobs")
def jobs(lab: Lab, show: Page) -> Response:
    every = lab.jobs.listed()
    return show("store/jobs.html", jobs=rows(every[every["kind"] != "inspect"].iloc[::-1]))


@router.get("/jobs/{job}")
def job(lab: Lab, show: Page, job: Number) -> Response:
    found = lab.jobs.get(job)
    lab.jobs.mark_seen(found)
    return show("store/job.html", job=found, watched=job, cell_types=choices.cell_types(lab))


@router.get("/jobs/{job}/outcome")
def outcome(request: Request, lab: Lab, job: Number) -> Response:
    """For a page's script: the `page` to go to or else `html` for the form, and a `line` for the list of jobs."""
    found = lab.jobs.get(job)
    lab.jobs.mark_seen(found)
    page = result_page(found)
    cell_types = choices.cell_types(lab) if "proposal" in found.report.findings.tables else []
    html = None if page else render(request, "store/outcome.html", job=found, cell_types=cell_types, in_form=True)
    return JSONResponse({"page": page, "html": html, "line": render(request, "store/job_line.html", job=found)})


@router.get("/docs")
def api_description(request: Request, show: Page) -> Response:
    description = request.app.openapi()
    routes = [
        operation | {"path": path, "method": method.upper(), "tag": operation["tags"][0]}
        for path, methods in description["paths"].items()
        for method, operation in methods.items()
    ]
    return show("store/api.html", description=description, routes=routes)
