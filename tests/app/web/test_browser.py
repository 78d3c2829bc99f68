"""Whole tasks in headless Chromium."""

import io
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import simulated
from serving import OFFLINE_FLAGS, tsv
from support import DATA, needs_shared

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs chromium on PATH")
PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM or "chromium", args=OFFLINE_FLAGS)


@pytest.fixture
def page(browser, client):
    """A signed-in page, on which any script error, dialog or breach of the content policy fails the test."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.goto(client.link)
        yield page
    assert not faults


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def choose(page, field, table, name="table.tsv"):
    page.set_input_files(f"[name={field}]", {"name": name, "mimeType": "text/plain", "buffer": tsv(table)})


def download(page, name):
    with page.expect_download() as started:
        follow(page, name)
    return io.BytesIO(Path(started.value.path()).read_bytes())


def assert_figures_load(page):
    page.wait_for_load_state()
    widths = page.locator("figure img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert widths and all(widths)


@needs_shared
def test_from_upload_to_download(page, cli):
    cohort = DATA / "cohorts/finotello_gse107572/expression.tsv.gz"
    assert "token" not in page.url
    press(page, "Deconvolve")
    expect(page.locator(".notes.bad")).to_contain_text("Give either a file or a stored cohort")
    page.set_input_files("[name=data]", cohort)
    expect(page.locator("#inspection")).to_contain_text("tpm (inferred)")
    press(page, "Deconvolve")
    page.wait_for_url("**/runs/2")
    assert_figures_load(page)

    cli("deconvolve", cohort, "-o", "expected.csv")
    expected = pd.read_csv("expected.csv")
    assert download(page, "Download CSV").read() == Path("expected.csv").read_bytes()
    pd.testing.assert_frame_equal(
        pd.read_excel(download(page, "xlsx"), engine="openpyxl"), expected, rtol=1e-14, check_dtype=False
    )
    shown = page.locator(".pinned tbody tr").first.locator("td").all_inner_texts()
    assert shown[:3] == [expected.iat[0, 0], *(f"{share:.2%}" for share in expected.iloc[0, 1:3])]
    press(page, "Replay this run")
    expect(page.get_by_text("Run 2 is reproduced exactly")).to_be_visible()


def test_from_a_new_dataset_to_a_promoted_version(page, lab, cli):
    name, label = "sort <b> #2?", '"><script>alert(1)</script>'
    values, sheet = simulated.sorted_cells(2, replicates=8)
    sheet["cell_type"] = sheet["cell_type"].replace("NK cell", label)
    lab.backup("twin.duckdb")

    follow(page, "Datasets")
    follow(page, "Add a dataset")
    choose(page, "data", values)
    choose(page, "samples", sheet)
    page.fill("[name=name]", name)
    page.get_by_text("How to read the file").click()
    page.select_option("[name=unit]", "tpm")
    press(page, "Add the dataset")
    page.get_by_label(f"Cell type of {label}").select_option("monocyte")
    press(page, "Add the dataset")
    expect(page.locator("h1")).to_have_text(name)
    press(page, "Run QC")
    expect(page.locator("h1")).to_contain_text("QC of")
    page.go_back()
    page.get_by_label(f"Cell type of {label}").select_option("NK cell")
    press(page, "Save labels")
    expect(page.get_by_text("this is revision 2")).to_be_visible()

    press(page, "Rebuild lab")
    expect(page.locator("h1")).to_have_text("lab@2 not promoted")
    follow(page, "What would change")
    expect(page.get_by_role("cell", name=name, exact=True).first).to_be_visible()
    assert_figures_load(page)
    follow(page, "lab@2")
    page.get_by_label("Reason, for the log").fill("a second sort")
    press(page, "Promote")
    expect(page.locator("h1")).to_have_text("lab@2 promoted")
    assert "Reason: a second sort" in json.loads(cli("log", "lab", "--json").out)[-1]["details"]

    Path("values.tsv").write_bytes(tsv(values))
    Path("sheet.tsv").write_bytes(tsv(sheet.replace(label, "NK cell")))
    twin = ("--store", "twin.duckdb")
    cli(*twin, "dataset", "add", "values.tsv", "--samples", "sheet.tsv", "--name", name, "--unit", "tpm")
    cli(*twin, "basis", "rebuild", "lab")
    cli(*twin, "basis", "export", "lab@2", "-o", "expected.csv")
    assert download(page, "Download CSV").read() == Path("expected.csv").read_bytes()


def test_a_worse_version_is_refused_until_forced_and_runs_can_be_compared(page, lab):
    lab.basis.import_(simulated.profiles().set_axis(simulated.TYPES[::-1], axis=1), "lab", unit="tpm")
    page.goto(page.url + "matrices/lab@2")
    page.get_by_label("Reason, for the log").fill("a trial")
    press(page, "Promote")
    expect(page.locator(".notes.bad")).to_contain_text("less accurate")
    assert lab.basis.load("lab").version == 1
    page.get_by_label("Force it").check()
    press(page, "Promote")
    expect(page.locator("h1")).to_have_text("lab@2 promoted")

    lab.deconvolve("bulk", "lab", method="nnls")
    follow(page, "History")
    for run in (1, 2):
        page.get_by_label(f"Compare run {run}").check()
    press(page, "Compare the two ticked")
    expect(page.locator("h1")).to_have_text("Run 1 against run 2")
    assert_figures_load(page)


def test_a_server_on_another_port_gets_no_cookie_and_can_read_nothing(page, client):
    heard = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(str(self.headers))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    home = page.url
    with HTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        threading.Thread(target=neighbour.serve_forever, daemon=True).start()
        with page.expect_navigation():
            page.evaluate("port => { location = `http://127.0.0.1:${port}/` }", neighbour.server_port)
        neighbour.shutdown()
    assert heard and "cellbasis-" not in "".join(heard) and "/s/" not in "".join(heard)
    assert page.evaluate("[document.cookie, localStorage.length]") == ["", 0]
    attempt = "to => fetch(to, {method: 'POST', mode: 'no-cors', credentials: 'include'}).catch(() => {})"
    page.evaluate(attempt, home + "api/runs/1/replay")
    assert client.json("/api/jobs")["total"] == 0

    # The browser that signed in still finds its way from a plain address, or from somebody else's.
    for address in ("/history", "/s/0123456789abcdef/history"):
        page.goto(client.address + address, wait_until="commit")
        page.wait_for_url(home + "history")
