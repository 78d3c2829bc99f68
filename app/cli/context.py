"""The store that a command works on."""

from pathlib import Path
from typing import TYPE_CHECKING

from cellbasis.cli.progress import bars
from cellbasis.registry.store.location import DEFAULT_STORE, named_store

if TYPE_CHECKING:
    from cellbasis.api.store import Store

_option: Path | None = None


def name_store(path: Path | None) -> None:
    """Remember `--store`, which stands before the command."""
    global _option
    _option = path


def store_path() -> Path:
    return named_store(_option) or DEFAULT_STORE


def the_store() -> "Store":
    from cellbasis.api.store import Store

    return Store(store_path(), progress=bars)


def optional_store() -> "Store | None":
    """None if no store was named and the default one does not exist. A named one must."""
    return the_store() if named_store(_option) or DEFAULT_STORE.exists() else None
