"""Uploaded files, in a folder that only this user can open. Requests know them by random ids alone."""

import asyncio
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import portalocker
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from cellbasis.core.messages import InputError, NotFoundError, StoreError, listing
from cellbasis.ingest.formats.folders import tool_of
from cellbasis.ingest.text.text_table import read_text_table

KEPT_SECONDS = 3600
"""Since a request last named the file."""
KEPT_AT_ONCE = 5
"""Times the limit on one file."""
LONGEST_NAME_BYTES = 200
PREFIX = "cellbasis-uploads-"
LARGEST_SHEET_BYTES = 2 * 10**6
BYTES_PER_CELL = 10
TIMES_SMALLER = 4
"""A quantifier's files are all of one size, and a sheet has a few cells for each sample where expression has genes."""


@dataclass
class Upload:
    id: str
    path: Path
    size: int = 0
    used: float = field(default_factory=time.monotonic)


class Uploads:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._folder = Path(tempfile.gettempdir(), PREFIX + secrets.token_hex(8))
        self._uploads: dict[str, Upload] = {}

    @property
    def folders(self) -> list[Path]:
        return [self._folder, *(upload.path.parent for upload in list(self._uploads.values()))]

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """The folder exists inside this block."""
        _remove_abandoned(self._folder.parent)
        self._folder.mkdir(0o700)
        expiry = asyncio.create_task(self._expire())
        try:
            with portalocker.Lock(self._folder / "lock"):
                yield
        finally:
            expiry.cancel()
            shutil.rmtree(self._folder, ignore_errors=True)

    async def receive(self, name: str, chunks: AsyncIterable[bytes]) -> Upload:
        upload = self._new(name)
        try:
            with upload.path.open("xb") as file:
                async for chunk in chunks:
                    upload.size, upload.used = upload.size + len(chunk), time.monotonic()
                    if sum(other.size for other in list(self._uploads.values())) > KEPT_AT_ONCE * self.limit:
                        raise HTTPException(413, "The server holds too many uploads. Delete some, or try later.")
                    await run_in_threadpool(file.write, chunk)
        except BaseException as error:
            self.remove(upload.id)
            if isinstance(error, OSError):
                raise StoreError(f"The server cannot keep the upload: {error.strerror}.") from error
            raise
        return upload

    def path(self, id: str) -> Path:
        return self._find(id).path

    def as_one_input(self, ids: Sequence[str]) -> tuple[Path, Path | None]:
        """Of files that were chosen at once: the expression, and the sample sheet if it is among them."""
        files = [self.path(id) for id in ids]
        if sheet := _sheet_among(files):
            files.remove(sheet)
        return files[0] if len(files) == 1 else self._gathered(files), sheet

    def _gathered(self, files: Sequence[Path]) -> Path:
        """A folder of a quantifier's files, one for each sample."""
        if not any(tool_of(file) for file in files):
            raise InputError(
                f"{listing((file.name for file in files), 3)} are neither expression with its sheet nor a quantifier's "
                "files. Give one table at a time, and each other file in its own field."
            )
        if len({file.name.casefold() for file in files}) < len(files):
            raise InputError("Some of these files have the same name. Name each after its sample.")
        folder = self._new(f"{len(files)} uploaded files").path
        folder.mkdir()
        for file in files:
            (folder / file.name).hardlink_to(file)
        return folder

    def remove(self, id: str) -> None:
        shutil.rmtree(self._find(id).path.parent, ignore_errors=True)
        self._uploads.pop(id, None)

    def _new(self, name: str) -> Upload:
        id = secrets.token_hex(16)
        (self._folder / id).mkdir()
        self._uploads[id] = Upload(id, self._folder / id / base_name(name))
        return self._uploads[id]

    def _find(self, id: str) -> Upload:
        if (upload := self._uploads.get(id)) is None:
            raise NotFoundError("That upload has expired, or the server has restarted. Upload the file again.")
        upload.used = time.monotonic()
        return upload

    async def _expire(self) -> None:
        while True:
            await asyncio.sleep(KEPT_SECONDS / 60)
            for upload in list(self._uploads.values()):
                if time.monotonic() - upload.used > KEPT_SECONDS:
                    self.remove(upload.id)


def base_name(name: str) -> str:
    """A name that stays in its folder and that every system can hold. A long one keeps its end, for the suffix."""
    last = re.split(r"[/\\]", name)[-1]
    safe = "".join(letter if letter.isprintable() and letter not in '<>:"|?*' else "_" for letter in last)
    return safe.encode()[-LONGEST_NAME_BYTES:].decode(errors="ignore").strip(". ") or "upload"


def _remove_abandoned(parent: Path) -> None:
    """A server that was killed could not remove its own folder, but it no longer holds the lock there."""
    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError, portalocker.LockException):
            if not folder.is_symlink() and (folder / "lock").is_file():
                with portalocker.Lock(folder / "lock", timeout=0, fail_when_locked=True):
                    shutil.rmtree(folder, ignore_errors=True)


def _sheet_among(files: Sequence[Path]) -> Path | None:
    """The one table that is far smaller than every other file, if there is one."""
    if len(set(files)) < 2:
        return None
    smallest = sorted(set(files), key=lambda file: file.stat().st_size)[:3]
    counted = {file: _count_cells(file) for file in smallest}
    sizes = {file: cells or file.stat().st_size / BYTES_PER_CELL for file, cells in counted.items()}
    first, second, *_ = sorted(sizes, key=sizes.__getitem__)
    return first if counted[first] and TIMES_SMALLER * sizes[first] < sizes[second] else None


def _count_cells(file: Path) -> int | None:
    """None for a file that is too large for a sheet, or is no plain table."""
    if file.stat().st_size > LARGEST_SHEET_BYTES:
        return None
    try:
        return int(read_text_table(file, pad=True).size)
    except InputError:
        return None
