import pytest

from open_stores import kept_open


@pytest.fixture
def store(lab):
    """`lab`, kept open."""
    with kept_open(lab):
        yield lab
