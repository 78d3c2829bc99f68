"""Taking turns at a store: many readers or one writer, across threads and processes.

Whoever waits next holds the `.queue` file, so neither a busy writer nor a stream of readers can starve anyone. The
last to leave removes the files, which therefore never keep permissions that the store no longer has.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import portalocker

from cellbasis.core.messages import StoreError
from cellbasis.ingest.atomic import create_like

POLL_SECONDS = 0.004
PERMISSION_SECONDS = 1.0
"""Another user's new lock file is private for an instant, until it is given the store's permissions."""

# File locks are polled. Threads of one process sleep in line here instead, so that only one of them polls.
_THREAD_LINES: dict[Path, threading.Lock] = {}


class LockFileError(StoreError):
    """A lock file can be neither made nor opened, as in a read-only folder."""


@contextmanager
def take_turn(store: Path, *, shared: bool, timeout: float) -> Iterator[None]:
    deadline = time.monotonic() + timeout
    line = _THREAD_LINES.setdefault(store, threading.Lock())
    with ExitStack() as turn:
        try:
            with ExitStack() as waiting:
                if not line.acquire(timeout=timeout):
                    raise TimeoutError
                waiting.callback(line.release)
                waiting.enter_context(_file_lock(store, "queue", False, deadline))
                turn.enter_context(_file_lock(store, "lock", shared, deadline))
        except TimeoutError:
            raise StoreError(f"The store stayed busy for {timeout:g} s. Try again when it is free.") from None
        except OSError as error:
            raise LockFileError(
                f"Cannot lock {store.name}: {error.strerror}. Changing a store needs write access to its folder."
            ) from error
        yield


@contextmanager
def _file_lock(store: Path, suffix: str, shared: bool, deadline: float) -> Iterator[None]:
    path = Path(f"{store}.{suffix}")
    while True:
        with _opened(store, path) as file:
            while not _try_lock(file, shared):
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(POLL_SECONDS)
            if not _is_at(file, path):  # its last holder removed it while we waited
                continue
            try:
                yield
            finally:
                _release(file, path)
            return


def _opened(store: Path, path: Path) -> BinaryIO:
    """For reading only, which is all that a lock needs."""
    give_up = time.monotonic() + PERMISSION_SECONDS
    while True:
        try:
            return path.open("rb")
        except FileNotFoundError:
            if path.is_symlink() or not path.parent.is_dir():
                raise
            with suppress(FileExistsError, FileNotFoundError):  # another process made it, or removed it again
                create_like(store, path)
        except PermissionError:
            if time.monotonic() > give_up:
                raise
            time.sleep(POLL_SECONDS)


def _try_lock(file: BinaryIO, shared: bool) -> bool:
    kind = portalocker.LockFlags.SHARED if shared else portalocker.LockFlags.EXCLUSIVE
    try:
        portalocker.lock(file, kind | portalocker.LockFlags.NON_BLOCKING)
    except portalocker.AlreadyLocked:
        return False
    except portalocker.LockException as error:
        raise OSError(0, "this file system has no locks") from error
    return True


def _is_at(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _release(file: BinaryIO, path: Path) -> None:
    with suppress(OSError):
        is_last = _try_lock(file, shared=False) and _is_at(file, path)
        if is_last and not path.stat().st_size:  # one with content is somebody's own file
            path.unlink()
    portalocker.unlock(file)  # closing would not do it, if the process has forked
