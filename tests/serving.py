"""A client of the service, and work for its jobs, for tests."""

import os
import signal
import time

import httpx

OFFLINE_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
"""Keep Chromium from calling home."""


class Client(httpx.Client):
    def __init__(self, link):
        self.link = link
        self.address, _, self.token = link.partition("/?token=")
        headers = {"Authorization": f"Bearer {self.token}"}
        super().__init__(base_url=self.address, headers=headers, timeout=120, trust_env=False)

    def using(self, token):
        """Another client of the same server; with None, a stranger."""
        other = Client(f"{self.address}/?token={token}")
        if token is None:
            del other.headers["Authorization"]
        return other

    def json(self, path, **params):
        return self.get(path, params=params).raise_for_status().json()

    def upload(self, table, name="table.tsv"):
        content = table if isinstance(table, bytes) else tsv(table)
        return self.post("/api/uploads", params={"name": name}, content=content).raise_for_status().json()["id"]

    def start(self, path, /, **body):
        response = self.post(path, json=body)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def job(self, path, state="done", /, **body):
        """Start a job, and check how it ends."""
        job = self.json(f"/api/jobs/{self.start(path, **body)}", wait=100)
        assert job["state"] == state, job["error"]
        return job


def tsv(table):
    return table.to_csv(sep="\t", index=any(table.index.names)).encode()


def wait_for_file(path, *, store):
    """Work that reports progress and ends once the file exists."""
    while not path.exists():
        store.progress("Fitting", 3, 10)
        time.sleep(0.02)
    return {"answer": 42, "table": store.runs.list()}


def fail_with(error, *, store):
    raise error


def be_killed(*, store):
    """What the system does to a process when memory runs out."""
    os.kill(os.getpid(), signal.SIGKILL)


def never_end(*given, store):
    store.progress("Waiting", 0, 1)
    time.sleep(10**6)
