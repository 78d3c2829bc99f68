"""Downloaded files, each kept with its address, date and hash."""

import hashlib
import json
import os
from datetime import UTC, datetime
from pathlib import Path

import platformdirs

from cellbasis.ingest.atomic import replacing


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
