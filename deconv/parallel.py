"""Threads across samples. Kernels release the interpreter's lock, so plain threads do, and callers may fork."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from cellbasis.core.progress import Progress, silent

Item = TypeVar("Item")
Result = TypeVar("Result")


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _OneBlasThread:
    """Holds BLAS to one thread while any run is under way. Its own threads would only fight ours."""

    def __init__(self) -> None:
        self._lock, self._runs, self._limits = Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self, method: str) -> Iterator[None]:
        with self._lock:
            self._limits.enter_context(_libraries(method).limit(limits=1, user_api="blas"))
            self._runs += 1
        try:
            yield
        finally:
            with self._lock:
                self._runs -= 1
                if not self._runs:
                    self._limits.close()


one_blas_thread = _OneBlasThread()


@cache
def _libraries(method: str) -> ThreadpoolController:
    """The search is slow, so it is made once for each method, any of which may have loaded a BLAS of its own."""
    return ThreadpoolController()


def chunks(count: int, size: int) -> list[slice]:
    """Slices that cover `count` rows. They do not depend on the number of threads, so neither does any result."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int, progress: Progress = silent, task: str = ""
) -> list[Result]:
    """`work` on each item, in order. Progress is reported from the calling thread."""
    results = []
    pool = ThreadPoolExecutor(threads)
    try:
        for result in (pool.map if threads > 1 and len(items) > 1 else map)(work, items):
            results.append(result)
            progress(task, len(results), len(items))
    finally:
        pool.shutdown(cancel_futures=True)  # so that an interrupt does not wait for the whole cohort
    return results
