import threading
from contextlib import ExitStack, closing, contextmanager

import pytest

from cellbasis.web.jobs.workers import Workers
from cellbasis.web.server import Server
from serving import Client


@pytest.fixture(scope="session")
def workers():
    """Shared by all servers, since the first takes seconds to start."""
    with closing(Workers()) as shared:
        shared.prepare()
        yield shared


@pytest.fixture
def serve(workers, tmp_path, monkeypatch):
    """Start real servers on free loopback ports. Each gives a client that holds the token of its link."""
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))

    @contextmanager
    def running(store, names=(), upload_limit=10**7, port=0):
        server = Server(store, workers, "127.0.0.1", port, names, upload_limit)
        thread = threading.Thread(target=server.run)
        thread.start()

        def stop():
            server.stop()
            thread.join()

        try:
            with Client(server.link) as client:
                client.jobs, client.stop_server = server.service.jobs, stop
                client.get("/static/icon.svg")  # answered only once the server has started
                yield client
        finally:
            stop()

    with ExitStack() as stack:
        yield lambda store, **options: stack.enter_context(running(store, **options))


@pytest.fixture
def client(lab, serve):
    return serve(lab)
