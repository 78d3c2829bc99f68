import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from cellbasis.api.runs import Runs
from serving import Client

ENDLESS_REPLAY = """
import sys, time
from cellbasis.api.runs import Runs
from cellbasis.cli.main import main

def endless(self, run):
    while True:
        self.store.progress("Waiting", 0, 1)
        time.sleep(0.05)

Runs.replay = endless
main(["serve", "--port", "0"])
"""


@contextmanager
def serve_command(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    command = [sys.executable, "-c", ENDLESS_REPLAY]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            with Client(process.stdout.readline().strip()) as client:
                yield process, client
        finally:
            process.kill()


def test_a_job_reports_progress_and_blocks_nothing(client, serve, lab, monkeypatch):
    begun, release = threading.Event(), threading.Event()

    def held(self, run):
        self.store.progress("Fitting", 3, 10)
        begun.set()
        release.wait(60)
        return {"answer": 42, "table": lab.runs.list()}

    monkeypatch.setattr(Runs, "replay", held)
    path = f"/api/jobs/{client.start('/api/runs/1/replay')}"
    begun.wait(60)
    assert client.json(path, wait=0.05)["progress"] == {"task": "Fitting", "done": 3, "total": 10}
    assert "data-follow" in client.get(path.removeprefix("/api")).text
    client.job("/api/runs", cohort="bulk", basis="lab", method="nnls")
    other = serve(lab)
    assert other.json(path)["state"] == "running"
    release.set()
    ended = client.json(path, wait=60)
    assert (ended["state"], ended["record"], ended["tables"]["table"]["total"]) == ("done", {"answer": 42}, 2)
    assert other.json(path) == ended


def test_a_fault_fails_one_job_and_reveals_nothing(client, monkeypatch):
    monkeypatch.setattr(Runs, "replay", lambda self, run: open("/no/such/secret"))  # noqa: PTH123, SIM115
    assert "secret" not in client.job("/api/runs/1/replay", "failed")["error"]
    client.job("/api/runs", cohort="bulk", basis="lab", method="nnls")


def test_a_killed_servers_jobs_are_interrupted_and_its_uploads_removed(client, serve, lab, tmp_path, monkeypatch):
    with serve_command(tmp_path, monkeypatch) as (process, doomed):
        doomed.upload(b"private", "left.tsv")
        path = f"/api/jobs/{doomed.start('/api/runs/1/replay')}"
        assert client.json(path)["state"] == "running"
        process.kill()
        process.wait()
    assert client.json(path)["state"] == "interrupted"
    assert list(tmp_path.rglob("left.tsv"))
    restarted = serve(lab)
    assert "submit it again" in restarted.json(path)["error"]
    assert [job["state"] for job in restarted.json("/api/jobs")["items"]] == ["interrupted"]
    assert not list(tmp_path.rglob("left.tsv"))


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.usefixtures("serve")
def test_serve_makes_a_store_prints_its_link_and_stops_cleanly(tmp_path, monkeypatch):
    with serve_command(tmp_path, monkeypatch) as (process, client):
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[0-9a-f]{64}", client.link)
        assert client.get(client.link).status_code == 200
        client.upload(b"private")
        client.start("/api/runs/1/replay")
        process.send_signal(signal.SIGTERM)
        out, err = process.communicate(timeout=60)
    assert "Made the store" in err and "Traceback" not in err and client.token not in out + err
    assert not list((tmp_path / "temporary").iterdir()) and not list(tmp_path.glob("*.server-*"))


def test_serve_names_a_port_that_is_taken(client, cli):
    assert "Choose another --port" in cli("serve", "--port", client.base_url.port, code=2).err
