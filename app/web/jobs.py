"""Long work, done on threads of its own while requests go on. The store records each job's start and its end."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import pandas as pd
from starlette.exceptions import HTTPException

from cellbasis.api.reports import Report
from cellbasis.api.store import Store
from cellbasis.core.documents import table_from_document, table_to_document
from cellbasis.core.errors import StoreError
from cellbasis.core.records import Findings
from cellbasis.output.json_values import plain
from cellbasis.registry.service import jobs
from cellbasis.web.cache import Readings
from cellbasis.web.errors import explain, without_folders

WORKERS = 4
MOST_UNFINISHED = 200
KEPT_FINISHED = 100
INTERRUPTED = "The server stopped before this job ended. Nothing is half stored: see the log, then submit it again."

Work = Callable[[Store], dict[str, Any] | Report]
log = logging.getLogger("uvicorn.error")


@dataclass(frozen=True)
class Job:
    """`state` is queued, running, done, failed or interrupted. `report` is what the work, or its refusal, gave."""

    id: int
    kind: str
    subject: str
    state: str
    created_at: datetime
    created_by: str
    report: Report
    finished_at: datetime | None = None
    error: str | None = None
    progress: tuple[str, int, int] | None = None

    @property
    def has_ended(self) -> bool:
        return self.state not in ("queued", "running")

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        error = INTERRUPTED if row["state"] == "interrupted" else None
        outcome = row["outcome"] or _outcome(_as_report({})) | {"error": error}
        tables = {name: table_from_document(table) for name, table in outcome["tables"].items()}
        findings = Findings(outcome["kind"], tables, tuple(outcome["notes"]))
        report = Report(outcome["title"] or f"{row['kind']} {row['subject']}", outcome["record"], findings)
        parts = {name: part for name, part in row.items() if name not in ("server", "outcome")}
        return cls(**parts, report=report, error=outcome["error"])


class _Stopping(BaseException):
    """Ends a job at its next step. It is no Exception, so that nothing on the way takes it for a failure."""


class Jobs:
    def __init__(self, store: Store, private_folders: Callable[[], list[Path]]) -> None:
        self._store, self._private_folders = store, private_folders
        self._readings = Readings(store.database, 16)
        self._own: dict[int, Job] = {}
        self._finished: deque[int] = deque()
        self._room = threading.Semaphore(MOST_UNFINISHED)
        self._pool = ThreadPoolExecutor(WORKERS, "job")
        self._server: str | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        with jobs.serving(self._store.database) as self._server:
            try:
                yield
            finally:
                self._server = None
                self._pool.shutdown(wait=False, cancel_futures=True)

    def submit(self, actor: str, kind: str, subject: str, work: Work) -> Job:
        """The job is on record before the caller hears of it."""
        if self._server is None or not self._room.acquire(blocking=False):
            raise HTTPException(429, "The server has too many jobs waiting. Try again shortly.")
        try:
            with replace(self._store.database, actor=actor).write() as transaction:
                row = jobs.add(transaction, kind, subject, self._server)
        except BaseException:
            self._room.release()
            raise
        job = self._own[row["id"]] = replace(Job.from_row(row), state="queued")
        self._pool.submit(self._run, row, work)
        return job

    def own(self, number: int) -> Job | None:
        """A job of this server's that is unfinished or recent. Asking costs nothing."""
        return self._own.get(number)

    def get(self, number: int) -> Job:
        if job := self.own(number):
            return job
        row = self._readings(jobs.load, self._store.database, number)
        [state] = jobs.states(self._store.database, [row])
        return Job.from_row(row | {"state": state})

    def list(self) -> pd.DataFrame:
        """Every server's jobs, oldest first."""
        every = self._readings(jobs.listed, self._store.database)
        recorded = zip(every["id"], jobs.states(self._store.database, every.to_dict("records")), strict=True)
        states = [job.state if (job := self.own(number)) else state for number, state in recorded]
        return every.assign(state=states).drop(columns="server")

    def _run(self, row: dict[str, Any], work: Work) -> None:
        number = row["id"]

        def progress(task: str, done: int, total: int) -> None:
            if self._server is None:
                raise _Stopping
            self._own[number] = replace(self._own[number], progress=(task, int(done), int(total)))

        self._own[number] = replace(self._own[number], state="running")
        try:
            store = Store(self._store.path, actor=row["created_by"], progress=progress)
            state, outcome = "done", _outcome(_as_report(work(store)))
        except Exception as error:
            status, message = explain(error, self._private_folders())
            if status == 500:
                log.exception("Job %d failed", number)
            # A refusal may carry a table to act on, such as the labels to settle.
            tables = {name: part for name, part in vars(error).items() if isinstance(part, pd.DataFrame)}
            state, outcome = "failed", _outcome(_as_report(tables)) | {"error": message}
        outcome["notes"] = [without_folders(note, self._private_folders()) for note in outcome["notes"]]
        ended = {"state": state, "outcome": outcome, "finished_at": datetime.now(UTC).replace(tzinfo=None)}
        try:
            with self._store.database.write() as transaction:
                jobs.finish(transaction, number, **ended)
        except StoreError as error:
            log.error("Job %d ended, but that is not on record: %s", number, error)
        self._own[number] = Job.from_row(row | ended)
        self._room.release()
        self._finished.append(number)
        if len(self._finished) > KEPT_FINISHED:
            del self._own[self._finished.popleft()]


def _as_report(made: dict[str, Any] | Report) -> Report:
    return made if isinstance(made, Report) else Report.of("", made)


def _outcome(report: Report) -> dict[str, Any]:
    findings = report.findings
    tables = {name: table_to_document(table) for name, table in findings.tables.items()}
    parts = {"title": report.title, "record": report.record, "kind": findings.kind, "notes": findings.notes}
    return dict(plain(parts | {"tables": tables, "error": None}))
