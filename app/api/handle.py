"""What every verb needs of a store. `Store` is one of these, with the verbs attached."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cellbasis.core.progress import Progress

if TYPE_CHECKING:
    from cellbasis.registry.store.database import Database


class StoreHandle:
    database: "Database"
    progress: Progress


@dataclass(frozen=True)
class Section:
    """A group of verbs, such as `store.runs`. One that needs another's verbs makes it: `Bases(self.store)`."""

    store: StoreHandle

    @property
    def database(self) -> "Database":
        return self.store.database
