import getpass
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

import pytest

import serving
from cellbasis.core.messages import Note, Option, Verb, Weight
from cellbasis.web.jobs import outcomes
from serving import Client
from support import ROOT

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

ENDLESS_REPLAY = """
from cellbasis.cli.main import main
from cellbasis.web.jobs.queue import Jobs
from serving import never_end

submit = Jobs.submit
Jobs.submit = lambda jobs, actor, kind, subject, work, **options: submit(jobs, actor, kind, subject, never_end)
main(["serve", "--port", "0"])
"""


@contextmanager
def serve_command(tmp_path, monkeypatch):
    """The real command in a process group of its own, as in a terminal, with a job that never looks up."""
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    command, pipes = [sys.executable, "-c", ENDLESS_REPLAY], {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, start_new_session=True) as process:
        try:
            with Client(process.stdout.readline().strip()) as client:
                client.upload(b"private", "left.tsv")
                path = f"/api/jobs/{client.start('/api/runs/1/replay')}"
                wait_for_progress(client, path)
                yield process, client, path
        finally:
            process.kill()


def submit(client, work, *given):
    return f"/api/jobs/{client.jobs.submit(getpass.getuser(), 'replay', 'run 1', partial(work, *given)).id}"


def wait_for_progress(client, path):
    deadline = time.monotonic() + 60
    while not (job := client.json(path, wait=0.1))["progress"]:
        assert job["state"] in ("queued", "running") and time.monotonic() < deadline, job["error"]
    return job["progress"]


def test_a_job_reports_progress_blocks_nothing_and_can_be_cancelled(client, serve, lab, tmp_path):
    path = submit(client, serving.wait_for_file, tmp_path / "go")
    assert wait_for_progress(client, path) == {"task": "Fitting", "done": 3, "total": 10}
    assert 'data-follow="1"' in client.get("/matrices").text
    doomed = submit(client, serving.wait_for_file, tmp_path / "never")
    assert client.delete(doomed).json()["state"] == "cancelled"
    other = serve(lab)
    assert [other.json(job)["state"] for job in (path, doomed)] == ["running", "cancelled"]
    assert other.delete(path).status_code == 409

    (tmp_path / "go").touch()
    ended = client.json(path, wait=60)
    assert (ended["state"], ended["record"], ended["tables"]["table"]["total"]) == ("done", {"answer": 42}, 1)
    assert other.json(path) == client.delete(path).json() == ended
    assert "data-follow" not in client.get("/matrices").text


def test_a_job_that_outlasts_an_erasure_leaves_no_result_in_the_store(client, serve, lab, tmp_path):
    path = submit(client, serving.wait_for_file, tmp_path / "go")
    wait_for_progress(client, path)
    erasure = client.job("/api/erasures", samples=["m1"], yes=True)
    (tmp_path / "go").touch()
    assert client.json(path, wait=60)["record"] == {"answer": 42}
    other = serve(lab)
    assert "has been erased" in other.json(path)["notes"][0] and not other.json(path)["tables"]
    assert other.json(f"/api/jobs/{erasure['id']}")["notes"][0] == "Erased."


def test_a_fault_or_a_lack_of_memory_fails_one_job_and_reveals_nothing(client):
    fault = client.json(submit(client, serving.fail_with, OSError("/no/such/secret")), wait=60)
    assert fault["state"] == "failed" and "secret" not in fault["error"] and "fault in cellbasis" in fault["error"]
    for work in (partial(serving.fail_with, MemoryError()), serving.be_killed):
        assert "ran out of memory" in client.json(submit(client, work), wait=60)["error"]
    client.job("/api/runs", cohort="bulk", basis="lab", method="lm")


def test_a_killed_servers_jobs_are_interrupted_and_its_uploads_removed(serve, lab, tmp_path, monkeypatch):
    with serve_command(tmp_path, monkeypatch) as (process, _, path):
        process.kill()
        process.communicate(timeout=60)  # its pipes close only once its worker has ended too
    assert list(tmp_path.rglob("left.tsv"))
    restarted = serve(lab)
    assert "submit it again" in restarted.json(path)["error"]
    assert [job["state"] for job in restarted.json("/api/jobs")["items"]] == ["interrupted"]
    assert not list(tmp_path.rglob("left.tsv"))


@pytest.mark.usefixtures("serve")
def test_serve_makes_a_store_prints_its_link_and_stops_at_ctrl_c(tmp_path, monkeypatch):
    with serve_command(tmp_path, monkeypatch) as (process, client, _):
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[0-9a-f]{64}", client.link)
        assert client.get(client.link).status_code == 200
        os.killpg(process.pid, signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert "Made the store" in err and "Traceback" not in err and client.token not in out + err
    assert not list((tmp_path / "temporary").iterdir()) and not list(tmp_path.glob("*.server-*"))


def test_serve_names_a_port_that_is_taken(client, cli):
    assert "Choose another --port" in cli("serve", "--port", client.base_url.port, code=2).err


def test_an_outcome_keeps_whole_notes_without_the_servers_folders(tmp_path):
    cure = Verb("import", (str(tmp_path / "a.duckdb"),))
    note = Note("odd", "{file} is odd. See {cure}.", Weight.GRAVE, file=str(tmp_path / "é.tsv"), cure=cure)
    kept = json.dumps(outcomes.of_result({"notes": [note], "warnings": [note]}, [tmp_path]))
    report, error = outcomes.read(json.loads(kept), "title")
    wanted = note.replace_fields(file="é.tsv", cure=Verb("import", ("a.duckdb",))).to_document()
    assert [found.to_document() for found in (*report.findings.notes, *report.record["warnings"])] == [wanted] * 2
    assert error is None


def test_an_outcome_of_an_earlier_release_keeps_its_cures():
    parts = ["Give ", {"name": "unit", "value": None}, "."]
    old = {"title": "", "kind": "record", "tables": {}, "notes": ["Done {x}.", parts], "error": parts}
    report, error = outcomes.read(old | {"record": {"why": [{outcomes.MESSAGE: parts}]}}, "title")
    plain, cured = report.findings.notes
    assert plain == "Done {x}." and cured.cures == error.cures == report.record["why"][0].cures == (Option("unit"),)
