"""Jobs from their submission to their end. The store records both."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import pandas as pd
from cachetools import LRUCache, TTLCache
from starlette.exceptions import HTTPException

from cellbasis.api.reports import Report
from cellbasis.api.store import Store
from cellbasis.core.documents import Document
from cellbasis.core.keywords import only
from cellbasis.core.messages import ConflictError, Message, Note, StoreError
from cellbasis.deconv.parallel import available_cores
from cellbasis.registry.store import service
from cellbasis.web.cache import ReadCache
from cellbasis.web.jobs import outcomes
from cellbasis.web.jobs.workers import Work, Worker, Workers

AT_ONCE = min(4, max(2, available_cores()))
"""More jobs than cores would end no sooner, and would starve the pages."""
MOST_UNFINISHED = 200
MOST_UNSEEN = 6
JUST_ENDED_SECONDS = 5
"""Whoever waits for a job gets its outcome from memory. Later it comes from the store, where an erasure reaches it."""
INTERRUPTED = "The server stopped before this job ended. Nothing is half stored: see the log, then submit it again."
ERASED = "What this job gave may have named a sample or a donor that has been erased, so it is gone too."
CANCELLED = "This job was cancelled. Nothing is half stored, and the log shows anything that it had already done."

log = logging.getLogger("uvicorn.error")


@dataclass(frozen=True)
class Job:
    """`state` is queued, running, done, failed, cancelled or interrupted. `report` is what the work gave."""

    id: int
    kind: str
    subject: str
    state: str
    created_at: datetime
    created_by: str
    report: Report
    finished_at: datetime | None = None
    error: Message | None = None
    progress: tuple[str, int, int] | None = None

    @property
    def has_ended(self) -> bool:
        return self.state not in ("queued", "running")

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        outcome = row["outcome"] or _missing_outcome(row["state"])
        report, error = outcomes.read(outcome, f"{row['kind']} {row['subject']}")
        return cls(**only(cls, row), report=report, error=error)


def _missing_outcome(state: str) -> Document:
    if state == "done":
        return outcomes.of_result({"notes": [Note("erased", ERASED)]})
    return outcomes.of_ending({"running": "", "interrupted": INTERRUPTED}.get(state, ERASED))


@dataclass
class _Unfinished:
    row: dict[str, Any]
    job: Job
    erasures: int
    worker: Worker | None = None
    is_stopped: bool = False


class Jobs:
    def __init__(self, store: Store, workers: Workers, private_folders: Callable[[], list[Path]]) -> None:
        self._store, self._workers, self._private_folders = store, workers, private_folders
        self._read = ReadCache(store.database, 16)
        self._lock = threading.Lock()
        self._unfinished: dict[int, _Unfinished] = {}
        self._just_ended: TTLCache[int, Job] = TTLCache(MOST_UNFINISHED, JUST_ENDED_SECONDS)
        self._unrecorded: dict[int, Job] = {}
        self._unseen: LRUCache[int, Job] = LRUCache(MOST_UNFINISHED)
        self._room = threading.Semaphore(MOST_UNFINISHED)
        self._pool = ThreadPoolExecutor(AT_ONCE, "job")
        self._server: str | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Leaving this block stops every job at once."""
        with service.serving(self._store.database) as self._server:
            self._pool.submit(self._workers.prepare)
            try:
                yield
            finally:
                self._server = None
                for number in list(self._unfinished):
                    self._stop(number)
                self._pool.shutdown(cancel_futures=True)

    def submit(self, actor: str, kind: str, subject: str, work: Work, *, is_quiet: bool = False) -> Job:
        """The job is on record before the caller hears of it. A quiet one is never `unseen`."""
        server = self._server
        if server is None or not self._room.acquire(blocking=False):
            raise HTTPException(429, "The server has too many jobs waiting. Try again shortly.")
        try:
            with replace(self._store.database, actor=actor).write() as transaction:
                row, erasures = service.add_job(transaction, kind, subject, server), transaction.count_erasures()
        except BaseException:
            self._room.release()
            raise
        job = replace(Job.from_row(row), state="queued")
        with self._lock:
            entry = self._unfinished[job.id] = _Unfinished(row, job, erasures)
            if not is_quiet:
                self._unseen[job.id] = job
        self._pool.submit(self._run, entry, work)
        return job

    def cancel(self, number: int) -> Job:
        """Stop a job of this server's. One that has ended stays as it is."""
        if entry := self._stop(number):
            self._finish(entry, "cancelled", outcomes.of_ending(CANCELLED))
        job = self.get(number)
        if not job.has_ended and number not in self._unfinished:
            raise ConflictError("Another server on this store is running that job. Cancel it there.")
        return job

    def in_memory(self, number: int) -> Job | None:
        """A job of this server's that is unfinished or has just ended. Asking costs nothing."""
        with self._lock:
            entry = self._unfinished.get(number)
            return entry.job if entry else self._just_ended.get(number) or self._unrecorded.get(number)

    def get(self, number: int) -> Job:
        if job := self.in_memory(number):
            return job
        row = self._read(self._store.database.look_up, service.load_job, number)
        [state] = service.job_states(self._store.database, [row])
        return Job.from_row(row | {"state": state})

    def unseen(self, actor: str) -> list[Job]:
        """An actor's latest jobs whose end nobody has been shown yet, as they were submitted."""
        with self._lock:
            jobs = [job for job in self._unseen.values() if job.created_by == actor]
        return sorted(jobs, key=lambda job: job.id)[-MOST_UNSEEN:]

    def mark_seen(self, job: Job) -> None:
        if job.has_ended:
            with self._lock:
                self._unseen.pop(job.id, None)

    def listed(self) -> pd.DataFrame:
        """Every server's jobs, oldest first."""
        every = self._read(self._store.database.look_up, service.list_jobs)
        recorded = zip(every["id"], service.job_states(self._store.database, every.to_dict("records")), strict=True)
        states = [job.state if (job := self.in_memory(number)) else state for number, state in recorded]
        return every.assign(state=states).drop(columns="server")

    def _stop(self, number: int) -> _Unfinished | None:
        """Whoever stops a job first, be it by finishing it, gets its entry and records its end."""
        with self._lock:
            entry = self._unfinished.get(number)
            if entry is None or entry.is_stopped:
                return None
            entry.is_stopped = True
            if entry.worker:
                entry.worker.kill()
            return entry

    def _run(self, entry: _Unfinished, work: Work) -> None:
        def progress(task: str, done: int, total: int) -> None:
            entry.job = replace(entry.job, progress=(task, done, total))

        private = self._private_folders()
        try:
            with self._workers.lent() as worker:
                with self._lock:
                    if entry.is_stopped:
                        return
                    entry.worker, entry.job = worker, replace(entry.job, state="running")
                outcome = worker.do(work, self._store.path, entry.job.created_by, private, progress)
                with self._lock:
                    entry.worker = None
        except Exception as error:
            log.exception("Job %d could not be started", entry.job.id)
            outcome = outcomes.of_error(error, ())
        if self._stop(entry.job.id):
            self._finish(entry, "failed" if outcome["error"] else "done", outcome)

    def _finish(self, entry: _Unfinished, state: str, outcome: Document) -> None:
        ended = {"state": state, "outcome": outcome, "finished_at": datetime.now(UTC).replace(tzinfo=None)}
        job = Job.from_row(entry.row | ended)
        try:
            with self._store.database.write() as transaction:
                is_outdated = transaction.count_erasures() > entry.erasures + (job.kind == "erase" and state == "done")
                service.finish_job(transaction, job.id, **ended | ({"outcome": None} if is_outdated else {}))
        except StoreError as error:
            log.error("Job %d ended, but that is not on record: %s", job.id, error)
            self._unrecorded[job.id] = job
        with self._lock:
            self._just_ended[job.id] = job
            del self._unfinished[job.id]
        self._room.release()
