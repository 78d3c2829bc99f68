"""The running command's surroundings: its store, and standard error, where notes and progress bars go."""

import re
import shlex
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from cellbasis.core.messages import Cure, Option, Weight, by_weight, worded
from cellbasis.registry.store.location import DEFAULT_STORE, named_store

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from cellbasis.api.store import Store

PATIENCE_SECONDS = 0.7
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass
class Invocation:
    """The options that stand before the command, and the command's own flag for each keyword."""

    store: Path | None = None
    is_verbose: bool = False
    flags: dict[str, str] = field(default_factory=dict)


invocation = Invocation()


def store_path() -> Path:
    return named_store(invocation.store) or DEFAULT_STORE


def the_store() -> "Store":
    from cellbasis.api.store import Store

    return Store(store_path(), progress=bars)


def optional_store() -> "Store | None":
    """None if no store was named and the default one does not exist. A named one must."""
    return the_store() if named_store(invocation.store) or DEFAULT_STORE.exists() else None


def in_shell(cure: Cure) -> str:
    """A cure as it is typed."""
    if isinstance(cure, Option):
        flag = invocation.flags.get(cure.name) or "--" + cure.name.replace("_", "-")
        return flag if cure.value is None else f"{flag} {shlex.quote(cure.value)}"
    command = ["cellbasis", cure.words, *map(shlex.quote, cure.arguments), *map(in_shell, cure.options)]
    return f"`{' '.join(command)}`"


def harmless(text: str) -> str:
    """A name from a file must not be able to send commands to the terminal."""
    return CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def say(*lines: str) -> None:
    bars.clear()
    for line in lines:
        print(harmless(worded(line, in_shell)), file=sys.stderr)


def say_notes(*notes: str) -> None:
    """The heaviest first. A terminal is spared the details, but a pipeline's log gets them all."""
    ordered = by_weight(notes)
    details = [note for note in ordered if note.weight == Weight.DETAIL]
    if len(details) > 1 and sys.stderr.isatty() and not invocation.is_verbose:
        say(*ordered[: -len(details)], f"For {len(details)} notes on small details, put --verbose before the command.")
    else:
        say(*ordered)


class Bars:
    """One progress bar at a time on a terminal, which vanishes when its task ends or another begins."""

    def __init__(self) -> None:
        self._shown: tuple[Progress, TaskID] | None = None
        self._turn = threading.RLock()

    def __call__(self, task: str, done: int, total: int) -> None:
        if done >= total or not sys.stderr.isatty():
            self.clear()
        else:
            with self._turn:
                self._show(task, done, total)

    @contextmanager
    def during(self, task: str) -> Iterator[None]:
        """Work that has no bar of its own gets one once it has taken a while."""
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(PATIENCE_SECONDS):
                with self._turn:
                    if self._shown is None and not is_over.is_set():
                        self(task, 0, 1)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            is_over.set()
            self.clear()

    def _show(self, task: str, done: int, total: int) -> None:
        if self._shown is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

            columns = (
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TaskProgressColumn(),
                TimeElapsedColumn(),
            )
            display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            display.start()
            self._shown = display, display.add_task(task, total=total if total > 1 else None)
        display, bar = self._shown
        display.update(bar, description=task, completed=done, total=total if total > 1 else None)

    def clear(self) -> None:
        with self._turn:
            if self._shown:
                self._shown[0].stop()
                self._shown = None


bars = Bars()
