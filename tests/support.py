"""Helpers that many tests share."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
DATA = SHARED / "data"

# In CI a missing folder must fail these tests, not skip them.
needs_shared = pytest.mark.skipif(
    "CELLBASIS_TEST_QUICK" in os.environ or not (SHARED.is_dir() or os.environ.get("CI")),
    reason="needs the data in ../shared",
)
