"""Whole tasks in headless Chromium."""

import re
from pathlib import Path

import pandas as pd
from playwright.sync_api import expect

import simulated
from browsing import A4_WITHIN_MARGINS, as_file, download, follow, needs_chromium, press, unfold
from serving import tsv
from support import DATA, needs_shared

pytestmark = needs_chromium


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
