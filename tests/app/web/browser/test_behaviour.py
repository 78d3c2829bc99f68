"""How the pages behave in headless Chromium: forms, reloads, accessibility and cookies."""

import getpass
import os
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

import serving
import simulated
from browsing import (
    IMAGE_SOURCES,
    PHONE,
    as_file,
    follow,
    needs_chromium,
    press,
    unfold,
)
from serving import tsv

pytestmark = needs_chromium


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
