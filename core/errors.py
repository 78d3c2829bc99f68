"""Errors that a user can act on. Each message names the cause and the cure; the command line exits 2 on them."""

from collections.abc import Iterable

from cellbasis.core.messages import Cure, Message


class CellbasisError(Exception):
    """Base of every error that cellbasis raises on purpose.

    Attributes:
        message: The cause and the cure. `str(error)` is the same text.
        cures: The options to give, or the verbs to call, that the message names.
    """

    def __init__(self, *parts: str | Cure) -> None:
        self.message = Message(*parts)
        self.cures = self.message.cures
        super().__init__(self.message)

    def __str__(self) -> str:
        return str.__str__(self.message)


class InputError(CellbasisError, ValueError):
    """A file, table or option cannot be used as given."""


class NotFoundError(CellbasisError, LookupError):
    """A name, version or id that the store does not hold."""


class ConflictError(CellbasisError):
    """The request is well formed, but what the store already holds forbids it."""


class StoreError(CellbasisError):
    """The store cannot be opened, read or written."""


class DownloadError(CellbasisError):
    """A download failed, or what arrived is not what was asked for."""


def listing(names: Iterable[object], most: int = 5) -> str:
    """The first few names, for a message."""
    every = [str(name) for name in names]
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest
