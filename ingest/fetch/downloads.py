"""Polite, checked downloads into the cache."""

import hashlib
import io
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO, Any

import platformdirs
import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError, ProtocolError
from urllib3.util import Retry

from cellbasis.core.messages import DownloadError, InputError
from cellbasis.core.progress import Progress, silent
from cellbasis.ingest.atomic import replacing
from cellbasis.ingest.text.files import decompressed

INTERVAL = 0.35
"""Seconds between requests, retries and redirects included. NCBI allows three requests a second."""
TIMEOUTS = (10.0, 60.0)
"""Seconds to wait for a connection, and for more data."""
BACKOFF = 0.5
LONGEST_PAUSE = 60.0
MAX_BYTES = 4 * 2**30
CHUNK_BYTES = 2**18
ATTEMPTS_AT_BODY = 3

Part = Callable[[IO[bytes]], Iterator[bytes]]
"""Takes what is wanted from the start of a download, decompressed. The rest is never transferred."""


def cache_folder() -> Path:
    return Path(os.environ.get("CELLBASIS_CACHE") or platformdirs.user_cache_dir("cellbasis")).expanduser()


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def record_of(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def is_intact(path: Path) -> bool:
    """Whether the file is there, and still has the hash on its record."""
    try:
        return bool(json.loads(record_of(path).read_bytes())["sha256"] == sha256(path))
    except (OSError, ValueError, KeyError, TypeError):
        return False


class _Pace:
    """Spaces the requests of all threads."""

    def __init__(self) -> None:
        self._lock, self._next = threading.Lock(), 0.0

    def wait(self) -> None:
        with self._lock:
            time.sleep(max(0.0, self._next - time.monotonic()))
            self._next = time.monotonic() + INTERVAL


_PACE = _Pace()


class _PacedRetry(Retry):
    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        # NCBI's 403 and 404 can be temporary, but most are meant.
        if status_code in (403, 404):
            return len(self.history) < 2
        return super().is_retry(method, status_code, has_retry_after)

    def parse_retry_after(self, retry_after: str) -> float:
        return min(super().parse_retry_after(retry_after), LONGEST_PAUSE)

    def sleep(self, response: Any = None) -> None:
        super().sleep(response)
        _PACE.wait()


class _PacedAdapter(HTTPAdapter):
    def send(self, *arguments: Any, **keywords: Any) -> requests.Response:
        _PACE.wait()
        return super().send(*arguments, **keywords)


def download(
    address: str,
    path: Path,
    check: Callable[[Path], object],
    *,
    limit: int = MAX_BYTES,
    progress: Progress = silent,
    part: Part | None = None,
) -> Path:
    """Fill `path` from `address`, unless it is filled already. Nothing is kept for which `check` raises InputError."""
    if is_intact(path):
        return path
    with replacing(path, make_folders=True) as draft:
        try:
            _transfer(address, partial(_save, draft=draft, limit=limit, progress=progress, part=part))
        except (requests.RequestException, HTTPError) as error:
            raise DownloadError(f"{address} could not be downloaded: {_cause(error)}.") from error
        try:
            check(draft)
        except InputError as error:
            with draft.open("rb") as stream:
                is_page = stream.read(200).lstrip().startswith(b"<")
            if is_page:
                raise DownloadError(f"{address} sent a web page (perhaps a CAPTCHA) in place of the data.") from error
            raise DownloadError(f"{address} sent a bad file: ", error.message) from error
    record = {"address": address, "date": datetime.now(UTC).isoformat(timespec="seconds"), "sha256": sha256(path)}
    with replacing(record_of(path)) as draft:
        draft.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    return path


def _transfer(address: str, save: Callable[[requests.Response], None]) -> None:
    retry = _PacedRetry(
        total=4,
        connect=2,
        read=2,
        status_forcelist=(429, 500, 502, 503, 504),
        backoff_factor=BACKOFF,
        raise_on_status=False,
    )
    with requests.Session() as session:
        session.headers["User-Agent"] = "cellbasis"
        session.max_redirects = 5
        for scheme in ("http://", "https://"):
            session.mount(scheme, _PacedAdapter(max_retries=retry))
        for attempt in range(1, ATTEMPTS_AT_BODY + 1):
            with session.get(address, stream=True, timeout=TIMEOUTS) as response:
                response.raise_for_status()
                try:
                    save(response)
                    return
                except HTTPError:
                    # urllib3's retries end once the headers have come.
                    if attempt == ATTEMPTS_AT_BODY:
                        raise


def _save(response: requests.Response, draft: Path, limit: int, progress: Progress, part: Part | None) -> None:
    stated = response.headers.get("Content-Length", "")
    total = int(stated) if stated.isdecimal() and part is None else 0
    too_large = DownloadError(f"{response.url} is past the limit of {limit:,} bytes for this download.")
    if total > limit:
        raise too_large
    response.raw.decode_content, response.raw.auto_close = True, False
    body = io.BufferedReader(response.raw)
    chunks = part(decompressed(body)) if part else iter(partial(body.read, CHUNK_BYTES), b"")
    size = 0
    with draft.open("wb") as stream:
        for chunk in chunks:
            size += len(chunk)
            if size > limit:
                raise too_large
            stream.write(chunk)
            if total:
                progress(f"Downloading {draft.name}", min(size, total), total)


def _cause(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} ({error.response.reason})"
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate is not trusted (behind a proxy, set REQUESTS_CA_BUNDLE)"
    if isinstance(error, requests.Timeout) or "timed out" in str(error):
        return "the server did not answer in time"
    if isinstance(error, requests.ConnectionError):
        return "the server cannot be reached"
    if isinstance(error, ProtocolError):
        return "the connection broke off, leaving the file truncated"
    return "this is not a web address" if isinstance(error, ValueError) else "the server's answer is not valid"
