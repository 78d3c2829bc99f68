"""What every verb needs of a store. `Store` is one of these, with the verbs attached."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cellbasis.core.progress import Progress
from cellbasis.core.records import Findings

if TYPE_CHECKING:
    from cellbasis.core.results import Deconvolution
    from cellbasis.registry.store.database import Database


class StoreHandle:
    database: "Database"
    progress: Progress
    before_recording: Callable[[Findings], None] | None = None
    """Sees findings before they go on record, and may refuse them."""
    reruns: "dict[int | str, dict[str, Deconvolution]] | None" = None
    """During a review: what has been estimated again, by run or cohort."""


def guarded(store: StoreHandle) -> StoreHandle:
    """The same store, which records nothing if samples are erased from now on. Take it before reading inputs."""
    handle = StoreHandle()
    handle.database, handle.progress = store.database.guarded(), store.progress
    handle.before_recording = store.before_recording
    return handle


@dataclass(frozen=True)
class Section:
    """A group of verbs, such as `store.runs`. One that needs another's verbs makes it: `Bases(self.store)`."""

    store: StoreHandle

    @property
    def database(self) -> "Database":
        return self.store.database
