import threading
from contextlib import ExitStack, contextmanager

import pytest

from cellbasis.web.server import Server
from serving import Client


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Start real servers on free loopback ports. Each gives a client that holds the token of its link."""
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))

    @contextmanager
    def running(store, names=(), upload_limit=10**7):
        server = Server(store, "127.0.0.1", 0, names, upload_limit)
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            with Client(server.link) as client:
                client.get("/api/jobs/1")  # answered only once the server has started
                yield client
        finally:
            server.stop()
            thread.join()

    with ExitStack() as stack:
        yield lambda store, **options: stack.enter_context(running(store, **options))


@pytest.fixture
def client(lab, serve):
    return serve(lab)
