"""What a user does in a browser."""

import io
import os
import shutil
from pathlib import Path

import pytest

from serving import tsv

CHROMIUM = shutil.which("chromium")
needs_chromium = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs chromium on PATH")
IMAGE_SOURCES = "images => images.map(image => image.currentSrc)"
PHONE, A4_WITHIN_MARGINS = {"width": 360, "height": 740}, {"width": 688, "height": 1000}


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def unfold(page, words):
    page.locator("summary", has_text=words).first.click()


def as_file(table, name):
    return {"name": name, "mimeType": "text/plain", "buffer": tsv(table)}


def download(page, name):
    unfold(page, "Download")
    with page.expect_download() as started:
        page.locator(".menu a", has_text=name).click()
    return io.BytesIO(Path(started.value.path()).read_bytes())
