"""A web server on this machine that stands in for GEO and the published matrices' host."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CAPTCHA = b"<!DOCTYPE html><html><head><title>Checking your browser</title></head><body>reCAPTCHA</body></html>"


@dataclass
class Answer:
    body: bytes = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0


@dataclass
class Site:
    """Each path's answers in turn; the last one repeats. Other paths are 404."""

    address: str = ""
    answers: dict[str, list[Answer]] = field(default_factory=dict)
    requests: list[tuple[float, str]] = field(default_factory=list)

    def serve(self, path: str, *answers: bytes | Answer) -> None:
        self.answers[path] = [Answer(answer) if isinstance(answer, bytes) else answer for answer in answers]

    @property
    def paths(self) -> list[str]:
        return [path for _, path in self.requests]


@contextmanager
def serving(monkeypatch) -> Iterator[Site]:
    """Point every download at a fresh site, with no pauses between requests."""
    site = Site()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append((time.monotonic(), self.path))
            queue = site.answers.get(self.path, [Answer(status=404)])
            answer = queue.pop(0) if len(queue) > 1 else queue[0]
            if answer.delay:
                return time.sleep(answer.delay)
            self.send_response(answer.status)
            for name, value in ({"Content-Length": str(len(answer.body))} | answer.headers).items():
                if value:
                    self.send_header(name, value)
            self.end_headers()
            with suppress(ConnectionError):  # the client has all that it wanted
                self.wfile.write(answer.body)
            return None

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        site.address = f"http://127.0.0.1:{server.server_port}"
        for setting in ("CELLBASIS_GEO_URL", "CELLBASIS_GEO_QUERY_URL", "CELLBASIS_PUBLISHED_URL"):
            monkeypatch.setenv(setting, site.address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("cellbasis.ingest.fetch.downloads.INTERVAL", 0)
        monkeypatch.setattr("cellbasis.ingest.fetch.downloads.BACKOFF", 0)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            server.shutdown()
