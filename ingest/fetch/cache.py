"""Downloaded files, each kept with its address, date and hash."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs

from cellbasis.core.errors import InputError


def cache_folder() -> Path:
    return Path(os.environ.get("CELLBASIS_CACHE") or platformdirs.user_cache_dir("cellbasis")).expanduser()


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def record_of(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def write_record(path: Path, address: str) -> None:
    record = {"address": address, "date": datetime.now(UTC).isoformat(timespec="seconds"), "sha256": sha256(path)}
    with replacing(record_of(path)) as draft:
        draft.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


def is_intact(path: Path) -> bool:
    """Whether the file is there, and still has the hash on its record."""
    try:
        return bool(json.loads(record_of(path).read_bytes())["sha256"] == sha256(path))
    except (OSError, ValueError, KeyError, TypeError):
        return False


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write that becomes `path` only if all goes well. It has the same name, for the sake of messages."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            yield (draft := Path(folder, path.name))
            draft.replace(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Choose another folder.") from error
