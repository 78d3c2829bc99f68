"""Serve a store of real data, and photograph the pages for the manual. Needs chromium on PATH."""

import argparse
import shutil
import tempfile
import threading
from contextlib import closing
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from cellbasis import Store
from cellbasis.web.jobs.workers import Workers
from cellbasis.web.server import Server

IMAGES = Path(__file__).resolve().parent.parent / "docs/images"
WIDTH = 1200
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def fill(store: Store, data: Path) -> None:
    sorts, sepsis, counted = (
        data / name for name in ("sorted/linsley_gse60424", "cohorts/blood_gse13015", "cohorts/finotello_gse107572")
    )
    store.deconvolve(sepsis / "expression.tsv.gz", samples=sepsis / "samples.tsv", name="GSE13015", level="broad")
    store.dataset.add(sorts / "expression.tsv.gz", "linsley", samples=sorts / "samples.tsv")
    store.cohort.add(counted / "expression.tsv.gz", "finotello", measured=counted / "measured.tsv")
    store.basis.import_(data / "signatures/immunostates.tsv", "immunostates")
    store.basis.extend("immunostates")


def photograph(page: Page, name: str, down_to: str) -> None:
    page.wait_for_load_state("networkidle")
    box = page.locator(down_to).first.bounding_box()
    clip = {"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + 16}
    page.screenshot(path=IMAGES / f"service-{name}.png", full_page=True, clip=clip)


def tour(page: Page) -> None:
    home = page.url
    page.goto(home + "runs/1")
    photograph(page, "run", "#groups figure")
    page.goto(home + "matrices/immunostates@2")
    page.locator("#compare table").wait_for()
    photograph(page, "matrix", "#promote")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds cohorts/, sorted/ and signatures/")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright, closing(Workers()) as workers:
        store = Store.init(Path(folder, "lab.duckdb"), actor="lab")
        fill(store, data)
        server = Server(store, workers, "127.0.0.1", 0, (), 10**9)
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
            page = browser.new_page(viewport={"width": WIDTH, "height": 600})
            page.set_default_timeout(300_000)
            page.goto(server.link)
            tour(page)
        finally:
            server.stop()
            thread.join()
