"""Schemathesis makes requests from the OpenAPI description, valid and not."""

import os
import subprocess
import sys
from pathlib import Path

import simulated
from cellbasis.web.api.special import SERVED

EXAMPLES = os.environ.get("CELLBASIS_FUZZ_EXAMPLES", "5")
FILES_OF_OTHER_THINGS = r"^(?!/api/runs/\{run\}/(tables|figures|report)).*(\{format\}|report\.html)$"
"""One function serves the files of every single thing, so a run's stand for all."""
CONFIG = """
[dictionaries.names]
values = ["lab", "lab@1", "first", "bulk", "SIM0", "estimates", "summary", "fit", "changes"]
[dictionaries.numbers]
values = [1]
[dictionaries.uploads]
values = ["{upload}"]
[parameters]
"query.wait" = 0
{drawn}
{by_kind}
"""
NAMES = {"datasets": "first", "cohorts": "bulk", "bases": "lab"}
BY_KIND = """
[dictionaries.{kind}]
values = ["{name}"]
[[operations]]
include-path-regex = "^/api/{kind}/"
[operations.parameters]
"path.name" = {{ dictionary = "{kind}", probability = 0.7 }}
"path.ref" = {{ dictionary = "{kind}", probability = 0.7 }}
"""
DRAWN = {
    "names": [
        "path.ref",
        "path.name",
        "path.before",
        "path.after",
        "path.table",
        "query.id",
        "body.cohort",
        "body.basis",
    ],
    "numbers": ["path.run", "path.other", "path.job"],
    "uploads": ["body.data", "body.source", "body.table", "body.samples", "body.path"],
}


def test_schemathesis_finds_no_server_error(client):
    """Half of the names and ids that it sends are real, so that requests get past the look-up."""
    drawn = [f'"{field}" = {{ dictionary = "{kind}", probability = 0.5 }}' for kind in DRAWN for field in DRAWN[kind]]
    by_kind = "".join(BY_KIND.format(kind=kind, name=name) for kind, name in NAMES.items())
    upload = client.upload(simulated.mixtures(1)[0])
    Path("schemathesis.toml").write_text(CONFIG.format(upload=upload, drawn="\n".join(drawn), by_kind=by_kind))
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{client.address}/openapi.json", "--checks", checks]
    command += ["--header", f"Authorization: Bearer {client.token}", "--seed", "1", "--max-examples", EXAMPLES]
    command += ["--phases", "fuzzing", "--suppress-health-check", "all", "--request-timeout", "120"]
    command += ["--exclude-path-regex", FILES_OF_OTHER_THINGS]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr

    # A job's faults never show as a status, so look at how each ended.
    jobs = [client.json(f"/api/jobs/{job['id']}", wait=100) for job in client.json("/api/jobs", limit=10_000)["items"]]
    offered = {verb.words for verb in SERVED if verb.doing}
    assert len(offered - {job["kind"].removesuffix(" preview") for job in jobs}) <= len(offered) / 10
    assert {"done", "failed"} == {job["state"] for job in jobs}
    assert not [job for job in jobs if "fault in cellbasis" in (job["error"] or "")]
