"""The processes that do jobs.

A process can be stopped at any moment, where a thread cannot; the system may end it for want of memory without taking
the server along; and its work does not hold up the server's interpreter. The store survives a kill at any point.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cellbasis.api.store import Store
from cellbasis.core.documents import Document
from cellbasis.core.messages import CellbasisError
from cellbasis.core.progress import Progress
from cellbasis.web.errors import FAULT, OUT_OF_MEMORY
from cellbasis.web.jobs import outcomes

Work = Callable[..., object]
"""Called with `store=`. It is pickled, so it must be a module's function or a `partial` of one."""

KILLED = -9
LONGEST_SOCKET_FOLDER = 75
"""The fork server's socket adds 32 bytes to the temporary folder's path, and Linux allows 107."""


def _context() -> Any:
    """On Linux, workers are forked from one process that has done the slow imports, and start at once."""
    if sys.platform != "linux" or len(os.fsencode(tempfile.gettempdir())) > LONGEST_SOCKET_FOLDER:
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cellbasis.web.server", "cellbasis.deconv.runner"])
    return context


class Worker:
    def __init__(self) -> None:
        context = _context()
        self._line, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), name="cellbasis job", daemon=True)
        self._process.start()
        self._is_killed = False
        theirs.close()

    @property
    def is_usable(self) -> bool:
        return not self._is_killed and self._process.is_alive()

    def do(self, work: Work, store: Path, actor: str, private: list[Path], progress: Progress) -> Document:
        """The job's outcome, also if the process dies."""
        try:
            self._line.send((work, store, actor, private))
            while isinstance(heard := self._line.recv(), tuple):
                progress(*heard)
        except (EOFError, OSError):
            self._process.join()
            return outcomes.of_ending(OUT_OF_MEMORY if self._process.exitcode == KILLED else FAULT)
        return dict(heard)

    def kill(self) -> None:
        self._is_killed = True
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.join()
        self._line.close()


class Workers:
    """Idle workers are kept, with the tables and libraries that they have loaded."""

    def __init__(self) -> None:
        self._idle: list[Worker] = []
        self._lock = threading.Lock()

    def prepare(self) -> None:
        """Start one before it is needed."""
        with self.lent():
            pass

    @contextmanager
    def lent(self) -> Iterator[Worker]:
        worker = self._take()
        try:
            yield worker
        finally:
            with self._lock:
                self._idle.append(worker)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def _take(self) -> Worker:
        with self._lock:
            while self._idle:
                worker = self._idle.pop()
                if worker.is_usable:
                    return worker
                worker.close()
        return Worker()


def _serve(line: Any) -> None:
    # Ctrl-C reaches every process of the terminal. The server answers it for all.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_server, daemon=True).start()
    sending = threading.Lock()

    def progress(task: str, done: int, total: int) -> None:
        with sending:
            line.send((str(task), int(done), int(total)))

    with suppress(EOFError):
        while True:
            outcome = _do(progress, *line.recv())
            with sending:
                line.send(outcome)


def _do(progress: Progress, work: Work, store: Path, actor: str, private: list[Path]) -> Document:
    try:
        return outcomes.of_result(work(store=Store(store, actor=actor, progress=progress)), private)
    except Exception as error:
        if not isinstance(error, CellbasisError | MemoryError):
            traceback.print_exc()
        return outcomes.of_error(error, private)


def _end_with_server() -> None:
    if server := multiprocessing.parent_process():
        server.join()
        os._exit(1)
