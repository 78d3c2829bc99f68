"""What Windows does with a file that another process holds, imitated: these tests have never run there."""

from pathlib import Path
from types import SimpleNamespace

import duckdb
import pytest

from cellbasis.core.messages import StoreError
from cellbasis.registry.store import database


def refuse(*_):
    error = PermissionError(13, "Access is denied")
    error.winerror = 32
    raise error


def test_a_busy_file_is_waited_for():
    failures = [duckdb.IOException("The process cannot access the file because it is being used by another process.")]

    def connect():
        if failures:
            raise failures.pop()
        return "opened"

    assert database._connect_when_free(SimpleNamespace(connect=connect)) == "opened"


def test_a_store_that_a_writer_holds_is_not_called_unreadable(lab, monkeypatch):
    monkeypatch.setattr(Path, "open", refuse)
    assert database.is_duckdb_file(lab.path)


def test_a_store_that_cannot_be_replaced_stays_whole_and_says_why(lab, monkeypatch):
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(StoreError, match="another program has it open"):
        lab.erase(samples="m1", yes=True)
    assert len(lab.cohort.show("bulk").samples) == 12 and lab.verify() == []
