"""The manual's examples run, its links lead somewhere, and its reference matches the code."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from support import DATA, ROOT, needs_shared

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@needs_shared
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(page, monkeypatch):
    monkeypatch.setenv("DATA", str(DATA))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {"DATA": DATA}
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(code, names)
        else:
            done = subprocess.run(["bash", "-euo", "pipefail", "-c", code], capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stderr}"
    if page.name == "compare.md":
        assert names["pooled"].answer in page.read_text()


def test_links_lead_somewhere():
    links = [
        (page, target)
        for page in PAGES
        for target in re.findall(r'(?:\]\(|src=")(?!https?:|#)([^)#"]+)', page.read_text())
    ]
    assert [(page.name, target) for page, target in links if not (page.parent / target).exists()] == []
    assert set(PAGES[1:]) <= {ROOT / target for page, target in links if page == PAGES[0]}


def test_the_reference_is_up_to_date():
    for page, write in runpy.run_path(str(ROOT / "scripts/make_reference.py"))["PAGES"].items():
        assert (ROOT / page).read_text() == write(), "run `make reference`"
