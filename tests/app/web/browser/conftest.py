import pytest
from playwright.sync_api import expect, sync_playwright

from browsing import CHROMIUM
from serving import OFFLINE_FLAGS

PATIENCE_MS = 45_000


@pytest.fixture(scope="module")
def context():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=CHROMIUM or "chromium", args=OFFLINE_FLAGS).new_context()
        context.set_default_timeout(PATIENCE_MS)
        yield context


@pytest.fixture
def page(context, client, monkeypatch):
    """A signed-in page, on which any script error, dialog or breach of the content policy fails the test."""
    faults = []
    # Drawing is what costs most, and test_pages.py fetches the figures.
    monkeypatch.setattr("cellbasis.report.figures.figures", lambda findings, look=None: {})
    with context.new_page() as page:
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.goto(client.link)
        page.home = page.url
        yield page
    assert not faults
