"""An error as a status and a message that is safe to send."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from cellbasis.core.messages import (
    CellbasisError,
    ConflictError,
    Cure,
    DownloadError,
    Message,
    Note,
    NotFoundError,
    Option,
    StoreError,
    as_note,
    restored,
)

STATUSES = {NotFoundError: 404, ConflictError: 409, DownloadError: 424, StoreError: 503, CellbasisError: 400}
OUT_OF_MEMORY = Message(
    "The server ran out of memory. Try again when other jobs have ended, or with fewer samples at a time."
)
FAULT = Message("This is a fault in cellbasis, not in your data. Whoever runs the service has the details in its log.")


def explain(error: BaseException, private: Iterable[Path]) -> tuple[int, Message]:
    """`private` folders are cut from the message, which then names files by their base names."""
    if isinstance(error, HTTPException):
        return error.status_code, Message(error.detail)
    if isinstance(error, RequestValidationError):
        return 422, _invalid(error)
    if isinstance(error, MemoryError):
        return 503, OUT_OF_MEMORY
    if isinstance(error, CellbasisError):
        status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
        return status, without_folders(error.message, private)
    return 500, FAULT


def _invalid(error: RequestValidationError) -> Message:
    parts: list[str | Cure] = []
    for fault in error.errors()[:3]:
        cause = "give or choose one" if fault["type"] in ("missing", "too_short") else _encodable(fault["msg"])
        field = [Option(_encodable(str(name))) for name in fault["loc"][1:2]]
        parts += [" " if parts else "", *field, ": " if field else "", f"{cause}."]
    return Message(*parts)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def without_folders(text: str, private: Iterable[Path]) -> Note:
    """They are cut from its document, which reaches every field and cure."""
    document = json.dumps(as_note(text).to_document(), default=str)
    for folder in sorted((str(path) + os.sep for path in private if path.name), key=len, reverse=True):
        document = document.replace(json.dumps(folder)[1:-1], "")
    return as_note(restored(json.loads(document)))
