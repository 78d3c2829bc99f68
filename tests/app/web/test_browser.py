"""Whole tasks in headless Chromium."""

import getpass
import io
import os
import re
import shutil
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import serving
import simulated
from serving import OFFLINE_FLAGS, tsv
from support import DATA, needs_shared

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs chromium on PATH")
PATIENCE_MS = 45_000
IMAGE_SOURCES = "images => images.map(image => image.currentSrc)"
PHONE, A4_WITHIN_MARGINS = {"width": 360, "height": 740}, {"width": 688, "height": 1000}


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


@needs_shared
def test_sepsis_against_control_from_upload_to_download(page, cli):
    files = [DATA / "cohorts/blood_gse13015" / name for name in ("expression.tsv.gz", "samples.tsv")]
    assert "token" not in page.url
    press(page, "Deconvolve")
    expect(page.locator(".notice.bad")).to_contain_text("Give either a file or a stored cohort")
    page.set_input_files("[name=data]", files)
    expect(page.locator(".notice.bad")).to_have_count(0)
    expect(page.locator(".inspection")).to_contain_text("Columns of the sheet")
    press(page, "Deconvolve")
    expect(page.locator("#groups h2")).to_have_text("Sepsis against Control")
    expect(page.locator("#groups .answer")).to_contain_text("neutrophil")

    cli("runs", "export", 2, "-o", "expected.csv")
    expected = pd.read_csv("expected.csv")
    assert download(page, "Estimates as CSV").read() == Path("expected.csv").read_bytes()
    intervals = pd.read_csv(download(page, "Estimates with intervals"))
    low, high, share = intervals.query("cell_type == 'neutrophil'").iloc[0][["low", "high", "proportion"]]
    assert share == expected.at[0, "neutrophil"]
    shown = " ".join(" ".join(page.locator(".pinned tbody tr").first.locator("td").all_text_contents()).split())
    assert re.search(f"{share:.1%} ?{100 * low:.1f}–{100 * high:.1f}", shown) and "not measured" in shown

    # On paper every column lies within the margins.
    page.set_viewport_size(A4_WITHIN_MARGINS)
    page.emulate_media(media="print")
    printed = [text.removesuffix("*") for text in page.locator("#rows th:visible").all_inner_texts()]
    assert set(expected.filter(regex="^(?!fit_|sample)")) < set(printed)
    assert page.evaluate("document.documentElement.scrollWidth") <= A4_WITHIN_MARGINS["width"]


@needs_shared
def test_a_tumour_is_warned_of_before_and_after_the_run_and_the_cure_is_a_click(page):
    tumours = pd.read_csv(DATA / "cohorts/tissue_tcga_stad/expression.tsv.gz", sep="\t", index_col=0, usecols=range(4))
    page.set_input_files("[name=data]", as_file(tumours.rename_axis("gene"), "stomach.tsv"))
    expect(page.locator(".inspection .grave")).to_contain_text("not blood")
    press(page, "Deconvolve")
    expect(page.locator(".head + .grave")).to_contain_text("3 of 3 samples are mostly not blood")
    expect(page.locator("tr.flagged:visible")).to_have_count(3)
    assert b"mostly not blood" in download(page, "Report").read().partition(b"<section")[0]
    page.locator(".grave button").first.click()
    press(page, "Run again")
    expect(page.locator(".facts.top")).to_contain_text("tissue@1")
    expect(page.locator(".answer").first).to_contain_text("other cell")


def test_an_edited_file_never_runs_as_it_was_and_back_keeps_the_settings_in_sight(page, lab):
    values, file = simulated.mixtures(3, count=3)[0], Path("blood.tsv")
    file.write_bytes(tsv(values))
    page.select_option("[name=basis]", "lab@1")
    page.fill("[name=name]", "first try")
    unfold(page, "not read as I meant")
    unfold(page, "Use a published method")
    for name, value in {"method": "lm", "unit": "tpm", "log": "none"}.items():
        page.select_option(f"[name={name}]", value)
    page.set_input_files("[name=data]", file)
    expect(page.locator(".inspection")).to_contain_text("3 samples")
    file.write_bytes(tsv(values.iloc[:, :2]))
    os.utime(file, (0, 0))
    press(page, "Deconvolve")
    expect(page.locator(".notice.bad")).to_contain_text("blood.tsv has changed since you chose it")
    page.set_input_files("[name=data]", file)
    press(page, "Deconvolve")
    expect(page.locator("h1")).to_have_text("first try")
    assert lab.runs.list()["n_samples"].tolist() == [12, 2]
    page.go_back()
    for name, value in {"name": "first try", "method": "lm", "unit": "tpm"}.items():
        expect(page.locator(f"[name={name}]")).to_have_value(value)
        expect(page.locator(f"[name={name}]")).to_be_visible()


def test_from_a_new_dataset_to_a_promoted_version(page, lab):
    name, label = "sort <b> #2?", '"><script>alert(1)</script>'
    values, sheet = simulated.sorted_cells(2, replicates=8)
    sheet["cell_type"] = sheet["cell_type"].replace("NK cell", label)
    page.goto(page.home + "add-dataset")
    page.set_input_files("[name=data]", [as_file(values, "values.tsv"), as_file(sheet, "sheet.tsv")])
    page.fill("[name=name]", name)
    unfold(page, "How to read the file")
    page.select_option("[name=unit]", "tpm")
    press(page, "Add the dataset")
    unfold(page, "not in the list")
    page.get_by_label("Name of the new type").fill("adaptive killer")
    page.get_by_label("It is a kind of").select_option("NK cell")
    press(page, "Add it to the lists")
    page.get_by_label(f"Cell type of {label}").select_option("adaptive killer")
    press(page, "Add the dataset")
    expect(page.locator("h1")).to_have_text(name)
    assert lab.dataset.show(name).type_counts["adaptive killer"] == 8

    page.get_by_label("d2_0", exact=True).check()
    page.get_by_label("Why").fill("clumped")
    press(page, "Set the ticked aside")
    expect(page.locator("#rows tbody tr").first).to_contain_text("clumped")
    press(page, "Rebuild lab")
    expect(page.locator("h1")).to_have_text("lab@2 not promoted")
    expect(page.locator("#compare")).to_contain_text("RMSE before (points)")
    assert lab.basis.load("lab").version == 1

    # A worse version is refused until that is overridden.
    lab.basis.import_(simulated.profiles().set_axis(simulated.TYPES[::-1], axis=1), "lab", unit="tpm")
    page.goto(page.home + "matrices/lab@3")
    expect(page.locator("#compare")).to_contain_text("less accurate")
    page.locator("#promote").get_by_label("Reason, for the log").fill("a trial")
    press(page, "Promote")
    page.get_by_label("Do it anyway").check()
    press(page, "Promote")
    expect(page.locator("h1")).to_have_text("lab@3 promoted")
    assert "a trial" in lab.log("lab")["details"].iloc[-1]


def test_pooling_two_cohorts_and_then_forgetting_a_donor(page, lab):
    for seed, column, days in ((1, "day", ["0", "7"]), (2, "visit", ["before", "week 1"])):
        values = simulated.mixtures(seed)[0].add_prefix(f"study{seed}-")
        donors = [f"person{seed}{number // 2}" for number in range(12)]
        sheet = pd.DataFrame({"sample": values.columns, "donor": donors, column: days * 6})
        lab.deconvolve(values, "lab", method="lm", samples=sheet, name=f"study {seed}", unit="tpm", log="none")
    page.goto(page.home + "meta?run=2&run=3")
    for run, case, reference in ((2, "7", "0"), (3, "week 1", "before")):
        page.get_by_label(f"Group of interest in run {run}").select_option(label=case)
        page.get_by_label(f"Reference group in run {run}").select_option(label=reference)
    press(page, "Pool them")
    expect(page.locator(".notice.bad")).to_contain_text("not the same contrast")
    page.fill("[name=contrast]", "day 7 against day 0")
    press(page, "Pool them")
    expect(page.locator("h1")).to_contain_text("Meta-analysis:")
    assert page.locator(".answer").inner_text() == lab.runs.analysis(1).answer

    follow(page, "Maintenance")
    page.get_by_label("Donors").fill("person10")
    press(page, "Show what would be erased")
    expect(page.get_by_text("Nothing has been erased yet")).to_be_visible()
    assert lab.runs.list()["n_samples"].tolist() == [12, 12, 12]
    page.get_by_label("I understand").check()
    press(page, "Erase for good")
    expect(page.get_by_role("status")).to_have_text("Erased.")
    expect(page.get_by_text("ackups").first).to_be_visible()
    assert lab.runs.list()["n_samples"].tolist() == [12, 10, 12]
    assert b"person10" not in lab.path.read_bytes()


def test_a_job_survives_a_reload_and_a_tab_survives_a_restart(page, client, serve, lab, tmp_path):
    client.jobs.submit(getpass.getuser(), "replay", "run 1", partial(serving.wait_for_file, tmp_path / "go"))
    page.reload()
    expect(page.locator(".tray")).to_contain_text("Fitting")
    (tmp_path / "go").touch()
    expect(page.locator(".tray").get_by_role("link", name="Open the result")).to_be_visible()
    client.jobs.submit(getpass.getuser(), "replay", "run 1", partial(serving.wait_for_file, tmp_path / "never"))
    page.goto(page.home + "runs/1")
    press(page, "Cancel")
    expect(page.locator(".tray")).to_contain_text("cancelled")

    client.stop_server()
    restarted = serve(lab, port=client.base_url.port)
    unfold(page, "Download")
    page.locator(".menu a", has_text="Estimates as CSV").click()
    expect(page.locator("main")).to_contain_text("the service has restarted")
    page.goto(page.home + "history?search=bulk")
    page.get_by_label("Link or token").fill(restarted.link)
    press(page, "Sign in")
    expect(page.locator(".answer")).to_contain_text("1 run matches")
    signed_in = page.url
    press(page, "Sign out")
    expect(page.locator("main")).to_contain_text("You have signed out")
    assert page.goto(signed_in).status == 401


def test_pages_pass_axe_and_fit_a_phone(page, client, lab):
    if not os.environ.get("CI"):
        pytest.importorskip("axe_playwright_python")
    from axe_playwright_python.sync_playwright import Axe

    lab.cohort.annotate("bulk", samples=pd.DataFrame({"sample": [f"m{n}" for n in range(12)], "arm": ["a", "b"] * 6}))
    # One page of each make. Long lists of cell types are what axe is slowest on, so most of their options go.
    addresses = ["", "runs/1", "matrices/lab", "datasets/first"]
    page.set_viewport_size(PHONE)
    faults = []
    for address in addresses:
        page.goto(page.home + address)
        page.evaluate("""() => {
            document.querySelectorAll("details:not(.menu)").forEach((fold) => { fold.open = true; });
            document.querySelectorAll("option:nth-child(n+4), tbody tr:nth-child(n+3)").forEach((row) => row.remove());
        }""")
        faults += [(address, fault["id"]) for fault in Axe().run(page).response["violations"]]
        if page.evaluate("document.documentElement.scrollWidth") > PHONE["width"]:
            faults.append((address, "wider than the screen"))
        assert all("narrow=true" in source for source in page.locator("figure img").evaluate_all(IMAGE_SOURCES))
    assert not faults


def test_a_server_on_another_port_gets_no_cookie_and_can_read_nothing(page, client):
    heard = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(str(self.headers))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        threading.Thread(target=neighbour.serve_forever, daemon=True).start()
        with page.expect_navigation():
            page.evaluate("port => { location = `http://127.0.0.1:${port}/` }", neighbour.server_port)
        neighbour.shutdown()
    assert heard and "cellbasis-" not in "".join(heard) and "/s/" not in "".join(heard)
    assert page.evaluate("[document.cookie, localStorage.length]") == ["", 0]
    attempt = "to => fetch(to, {method: 'POST', mode: 'no-cors', credentials: 'include'}).catch(() => {})"
    page.evaluate(attempt, page.home + "api/runs/1/replay")
    assert client.json("/api/jobs")["total"] == 0

    # The browser that signed in still finds its way from a plain address, or from somebody else's.
    for address in ("/history", "/s/0123456789abcdef/history"):
        page.goto(client.address + address, wait_until="commit")
        page.wait_for_url(page.home + "history")


def test_later_steps_take_the_design_on_screen_and_a_repeat_keeps_the_method(page, lab):
    days = pd.DataFrame({"sample": [f"m{n}" for n in range(12)], "day": ["0", "7"] * 6, "sex": [*"FFMMFMMMFFMF"]})
    lab.cohort.annotate("bulk", samples=days.assign(person=[f"p{n // 2}" for n in range(12)]))
    address = f"{page.home}runs/1?group=day&subject=person&reference=7&covariates=sex"
    for task, button in (("Try another matrix", "Show the impact"), ("Test genes", "Test the genes")):
        page.goto(address)
        unfold(page, task)
        press(page, button)
        page.wait_for_url("**/analyses/*")
    designs = [settings["design"] for settings in lab.evaluations.list()["settings"]]
    assert [(one["subject"], one["reference"], one["covariates"]) for one in designs] == [("person", "7", ["sex"])] * 2

    page.goto(address)
    unfold(page, "Run again with other settings")
    page.select_option("#repeat [name=level]", "lineage")
    press(page, "Run again")
    page.wait_for_url("**/runs/2")
    assert (lab.runs.show(2).method, lab.runs.show(2).settings["level"]) == ("nnls", "lineage")
    unfold(page, "Run again with other settings")
    page.select_option("#repeat [name=level]", "")
    press(page, "Run again")
    page.wait_for_url("**/runs/3")
    assert (lab.runs.show(3).method, lab.runs.show(3).settings["level"]) == ("nnls", None)


def test_the_preview_refuses_a_sheet_that_names_no_sample(page):
    page.select_option("[name=basis]", "lab@1")
    page.set_input_files("[name=data]", as_file(simulated.mixtures(1)[0], "bulk.tsv"))
    expect(page.locator(".inspection .good")).to_contain_text("12 samples")
    page.set_input_files(
        "[name=samples]", as_file(pd.DataFrame({"sample": ["x", "y"], "arm": ["a", "b"]}), "sheet.tsv")
    )
    expect(page.locator(".inspection .bad")).to_contain_text("sheet.tsv")
    expect(page.locator(".inspection .good")).to_have_count(0)


def test_ticks_outlive_a_tables_pages_and_enter_chooses_no_action(page, lab):
    page.goto(f"{page.home}datasets/first")
    page.check("[value=d1_0]")
    follow(page, "Next →")
    page.check("[value=d1_19]")
    expect(page.locator("[data-ticked]")).to_contain_text("d1_0")
    page.get_by_label("Why").fill("impure")
    press(page, "Set the ticked aside")
    page.wait_for_url("**done=1")
    assert lab.dataset.show("first").samples.dropna(subset="set_aside")["sample"].tolist() == ["d1_0", "d1_19"]

    page.check("[value=d1_0]")
    page.get_by_label("Why").fill("it was fine")
    page.get_by_label("Why").press("Enter")
    press(page, "Restore the ticked")
    page.wait_for_url("**done=2")
    assert lab.dataset.show("first").samples.dropna(subset="set_aside")["sample"].tolist() == ["d1_19"]


def test_a_versions_page_removes_that_version_alone_and_a_change_is_taken_back(page, lab):
    simulated.add_sorted(lab, "second", 2)
    lab.basis.rebuild("lab")
    page.goto(f"{page.home}matrices/lab@2")
    unfold(page, "Remove this version")
    page.fill("#version-remove [name=reason]", "a trial")
    press(page, "Show what would go")
    expect(page.locator("[data-preview]")).to_contain_text("lab@2 alone")
    assert lab.basis.list("lab")["version"].tolist() == [1, 2]
    page.get_by_label("I understand").check()
    press(page, "Remove for good")
    page.wait_for_url("**/matrices?done=*")
    assert lab.basis.list("lab")["version"].tolist() == [1]

    for task, button, measured in (("Clear cells", "Clear them", False), ("Go back", "Go back", True)):
        page.goto(f"{page.home}cohorts/bulk")
        unfold(page, task)
        if not measured:
            page.check("#clear [name=measured]")
        press(page, button)
        page.wait_for_url("**done=*")
        assert lab.cohort.show("bulk").measured == measured


@needs_shared
def test_a_vaccine_study_from_files_to_the_manuscript_and_back(context, client, lab):
    folder = DATA / "cohorts/pbmc_gse59654"
    with context.new_page() as page:
        # Only the figure that is saved is drawn.
        page.route(
            "**/figures/*", lambda route: route.continue_() if "width=85" in route.request.url else route.abort()
        )
        page.goto(client.link)
        home = page.url
        page.set_input_files("[name=data]", [folder / "expression.tsv.gz", folder / "samples.tsv"])
        expect(page.locator(".inspection")).to_contain_text("Columns of the sheet")
        press(page, "Deconvolve")
        page.select_option("#groups [name=group]", "bloodDrawDay")
        unfold(page, "Only some cell types")
        page.check("#groups [name=cell_types][value=plasmablast]")
        press(page, "Compare")
        expect(page.locator("#groups .answer")).to_contain_text("d7 (n = 11) against d0 (n = 11), paired")
        sentence = page.locator("#groups .answer").inner_text()
        press(page, "Keep this finding")
        page.wait_for_url("**/analyses/1*", wait_until="commit")
        assert lab.runs.analysis(1).answer == sentence and lab.runs.analysis(1).table["q"].count() == 1

        unfold(page, "Adjust this figure")
        page.locator("[name=title]").first.fill("A week after vaccination")
        page.locator("[name=width]").first.fill("85")
        page.get_by_role("button", name="Draw it").first.click()
        saved = page.locator("figure").first.get_by_role("link", name="SVG")
        expect(saved).to_have_attribute("href", re.compile("width=85"))
        drawing = context.request.get(saved.evaluate("link => link.href")).text()
        assert "A week after vaccination" in drawing and 'width="240.9' in drawing

        page.goto(home + "runs/2", wait_until="domcontentloaded")
        sheets = pd.read_excel(download(page, "Supplement"), None, index_col=0, engine="openpyxl")
        assert sheets["tests"]["cell_type"].tolist() == ["plasmablast"]
        printed = (100 * sheets["estimates"][["classical monocyte", "NK cell"]]).round(1).rename_axis("")
        page.goto(home + "history")
        printed.columns = ["Classical monocytes", "NK cells"]
        page.set_input_files("[name=table]", as_file(printed, "t.csv") | {"buffer": printed.to_csv().encode()})
        press(page, "Find the run")
        expect(page.locator("main")).to_contain_text("This table is from run 2")


def test_a_manifest_and_its_folder_add_many_and_worth_weighs_them(page):
    Path("sorts/a").mkdir(parents=True)
    values, sheet = simulated.sorted_cells(81)
    Path("sorts/a/values.tsv").write_bytes(tsv(values))
    Path("sorts/a/sheet.tsv").write_bytes(tsv(sheet.replace("NK cell", "gate 7")))
    rows = pd.DataFrame({"name": ["listed"], "file": "a/values.tsv", "samples": "a/sheet.tsv", "unit": "tpm"})
    page.goto(f"{page.home}add-dataset")
    page.locator("[name=manifest]").set_input_files(as_file(rows, "manifest.tsv"))
    page.locator("[name=files]").set_input_files("sorts")
    press(page, "Add them all")
    page.get_by_label("Cell type of gate 7").select_option("NK cell")
    press(page, "Add them all")
    expect(page.locator("main")).to_contain_text("Added 1 of the 1 rows")
    page.goto(f"{page.home}matrices/lab@1")
    expect(page.locator("#compare")).to_contain_text("lab@1 has a mean r of")
    press(page, "Which data helped?")
    expect(page.locator(".answer").first).to_contain_text("cannot be made without")
