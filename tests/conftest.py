import shutil

import pytest
from hypothesis import settings

import simulated
from cellbasis import Store
from cellbasis.cli.main import main, tune_process

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
tune_process()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's store or cache, reaches a live service, or leaves files in the checkout."""
    monkeypatch.delenv("CELLBASIS_STORE", raising=False)
    monkeypatch.setenv("CELLBASIS_CACHE", str(tmp_path / "cache"))
    for address in ("CELLBASIS_GEO_URL", "CELLBASIS_PUBLISHED_URL"):
        monkeypatch.setenv(address, "offline:")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def templates(tmp_path_factory):
    """Stores to copy, which is quicker than making them for each test."""
    folder = tmp_path_factory.mktemp("templates")
    store = Store.init(folder / "lab.duckdb")
    store.backup(folder / "empty.duckdb")
    simulated.add_sorted(store, "first", 1)
    simulated.add_cohort(store)
    store.basis.build("lab")
    store.deconvolve("bulk", "lab", method="nnls")
    return folder


@pytest.fixture
def empty_store(templates):
    """The default store of the test's folder, with nothing in it."""
    return Store(shutil.copy(templates / "empty.duckdb", "cellbasis.duckdb"))


@pytest.fixture
def lab(templates):
    """The default store, with the simulated dataset `first`, the cohort `bulk`, the matrix `lab@1` and run 1."""
    return Store(shutil.copy(templates / "lab.duckdb", "cellbasis.duckdb"))


@pytest.fixture
def cli(capsys):
    """Run the command line in this process, check its exit code, and give what it printed."""

    def run(*arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert (stop.value.code or 0) == code, printed.err
        return printed

    return run
