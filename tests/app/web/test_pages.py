"""What the pages say, read without a browser."""

import ast
import html
import re
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

import cellbasis
import old_stores
import simulated
from cellbasis.api.run_options import RunKeywords
from cellbasis.core.keywords import declared
from cellbasis.core.messages import Message, Option, Verb
from cellbasis.deconv.settings import PROTOCOLS
from cellbasis.deconv.solvers import METHODS
from cellbasis.registry.builders import BUILDERS
from cellbasis.report.wording import CHOICES, spoken
from cellbasis.web.wording import as_html, for_api
from support import ROOT

UNFOLLOWED = ("api/", "openapi", "./", "genes?", "matrices/blood", "docs")
"""Files, thousands of genes, a page that is as slow and as much alike as that of `tissue`, and one for programmers."""
LINEAR = {"unit": "tpm", "log": "none"}
COMMANDS = "basis|cohort|compare|dataset|deconvolve|erase|evaluate|import|init|meta|runs|serve|token|types|upgrade"
TYPED = re.compile(rf"(?<![\w-])--[a-z]|`|cellbasis (?:{COMMANDS})\b|\bstore\.\w+[.(]")
"""A flag, anything set as code, a command, or a call in Python."""


def text_of(page):
    visible = re.sub(r"<(style|script|title)\b.*?</\1>", "", page, flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", visible)).split())


def answer_of(page):
    return text_of(re.search(r'<p class="answer">(.*?)</p>', page, re.S)[1])


def crawl(client):
    """Every page and part of a page that links lead to, by its path. Each path once, whatever its query."""
    pages, waiting = {}, [""]
    while waiting:
        address = waiting.pop(0)
        path = address.partition("?")[0]
        if path in pages:
            continue
        response = client.get(f"/{address}")
        assert response.status_code == 200, (address, text_of(response.text)[:300])
        pages[path] = response.text
        links = re.findall(r'(?:<a [^>]*?href|data-load)="([^"#]*)', response.text)
        waiting += [html.unescape(link) for link in links if not link.startswith(UNFOLLOWED)]
    return pages


def test_every_page_opens_with_an_answer_and_holds_no_command(client, lab):
    sheet = pd.DataFrame({"sample": [f"m{n}" for n in range(12)], "arm": ["control", "mild", "severe"] * 4})
    lab.cohort.annotate("bulk", samples=sheet)
    cellbasis.compare(1, "arm", store=lab)
    lab.basis.calibrate("lab", "bulk")
    lab.runs.impact(1, "lab@2", group="arm")
    cellbasis.evaluate.accuracy("bulk", ["lab@1", "lab@2"], store=lab)
    simulated.add_sorted(lab, "second", 2)
    client.job("/api/runs", "failed", cohort="bulk", basis="lab", method="lm", adapt=True)
    client.job("/api/datasets/first/remove", "failed")

    pages = crawl(client)
    more = ("genes?id=SIM0", "estimates?cell_type=T cell", "add-dataset", "api/runs/1/grouped/report.html?group=arm")
    pages |= {address: client.get(f"/{address}").raise_for_status().text for address in more}
    assert {"runs/1", "cohorts/bulk", "analyses/1", "evaluations/3", "matrices/lab@2/accuracy", "jobs/2"} < set(pages)
    for address, page in pages.items():
        assert not TYPED.search(text_of(page)), (address, TYPED.search(text_of(page)))
        assert "<main>" not in page or answer_of(page).endswith("."), address

    assert "mild and severe against control" in text_of(pages["runs/1"])
    assert "only the weighted method gives them" in text_of(pages["runs/1"])
    assert "Impact of another matrix" in text_of(pages["runs/1"])
    assert re.match(r"lab@\d (did better than|was about as accurate as) lab@\d", answer_of(pages["evaluations/3"]))
    assert "“Adapt to this cohort”" in text_of(pages["jobs/1"]) or "“Method: " in text_of(pages["jobs/1"])
    assert "out of date" in text_of(pages["datasets/second"]) and "out of date" not in text_of(pages["datasets/first"])
    for address in ("runs/1", "datasets"):
        for figure in re.findall(r'srcset="([^"]+)"', pages[address]):
            drawing = ElementTree.fromstring(client.get("/" + html.unescape(figure)).content)
            assert float(drawing.get("width").removesuffix("pt")) < 320, figure


def test_no_page_of_a_store_from_release_0_1_0_holds_a_command(serve):
    store = old_stores.released("0002", Path("old.duckdb"))
    store.upgrade()
    pages = crawl(serve(store))
    assert "runs/1" in pages
    assert not {address: found for address, page in pages.items() if (found := TYPED.findall(text_of(page)))}


def test_users_text_is_never_taken_for_a_flag(client, lab):
    lab.cohort.rename("bulk", "pilot --old")
    lab.cohort.retire("pilot --old", "see `cellbasis basis list` and --unit")
    assert "pilot --old" in text_of(client.get("/history").text)
    assert "see `cellbasis basis list` and --unit" in text_of(client.get("/activity").text)
    assert spoken("pilot --old") == as_html("pilot --old") == "pilot --old"


def test_the_log_is_searched_by_the_words_that_it_shows(client, lab):
    lab.dataset.set_aside("first", "d1_0", "impure")
    lab.dataset.rename("first", "sorts")
    lab.donor_column("volunteer")
    for entry in lab.log().itertuples():
        assert entry.what != entry.action.capitalize()
        assert entry.what in text_of(
            client.get("/activity", params={"search": entry.what}).text.partition("<tbody>")[2]
        )
        assert entry.id in lab.log(search=f"{entry.what} {entry.subject} {entry.created_at:%Y-%m-%d}")["id"].tolist()
    assert lab.log(search="renamed dataset")["subject"].tolist() == ["sorts"]


def test_a_runs_report_gives_the_methods_of_the_test_that_it_shows(client, lab):
    lab.cohort.annotate("bulk", samples=pd.DataFrame({"sample": [f"m{n}" for n in range(12)], "arm": ["a", "b"] * 6}))
    statistics = cellbasis.comparison(1, "arm", store=lab, record=False).statistics
    for address in ("/runs/1?group=arm", "/api/runs/1/report.html?group=arm"):
        assert statistics in text_of(client.get(address).text)
    assert statistics not in text_of(client.get("/api/runs/1/report.html").text)


def test_a_cure_is_a_field_or_a_link_on_a_page_and_a_field_or_a_route_in_the_api():
    message = Message("<b> ", Option("unit", "counts"), " or ", Verb("basis rebuild", ("a&b",)))
    assert as_html(message) == (
        '&lt;b&gt; <span data-field="unit" data-value="counts">“Unit: Read counts”</span> or '
        '<a href="matrices/a%26b#rebuild">“Rebuild a&amp;b”</a>'
    )
    assert for_api(message) == '<b> "unit": "counts" or `POST /api/bases/a%26b/rebuild`'


def test_every_verb_that_a_message_names_leads_to_a_page():
    for_administrators = {"init", "upgrade", "serve", "geo", "backup"}
    named = set()
    for folder in ("analysis", "app/api", "core", "deconv", "ingest", "registry"):
        for file in (ROOT / folder).rglob("*.py"):
            calls = re.findall(r'\bVerb\(\s*("[^"]+")', file.read_text(encoding="utf-8"))
            named |= set(map(ast.literal_eval, calls))
    assert len(named) > 10
    assert {words for words in named if "<a " not in as_html(Message(Verb(words)))} <= for_administrators


def test_the_form_and_the_body_have_every_option_of_a_run_and_codes_have_words(client):
    fields = set(re.findall(r'<(?:input|select)[^>]* name="(\w+)"', client.get("/").text))
    body = client.json("/openapi.json")["components"]["schemas"]["DeconvolveRuns"]["properties"]
    assert fields == set(body) == {*declared(RunKeywords), "data", "cohort", "basis"}
    for option, codes in {"method": METHODS, "protocol": PROTOCOLS, "builder": BUILDERS}.items():
        assert set(codes) == set(CHOICES[option])


def test_every_page_of_an_empty_store_says_what_to_do(empty_store, serve):
    client = serve(empty_store)
    expected = {
        "/matrices": "Runs use blood unless",
        "/datasets": "No sorted cells yet",
        "/cohorts": "No cohorts yet",
        "/history": "No runs yet",
        "/estimates?donor=nobody": "No estimate matches",
        "/analyses": "No finding is on record",
        "/evaluations": "No evaluations yet",
        "/jobs": "Nothing has been submitted",
        "/genes": "No sorted cells yet",
    }
    for path, words in expected.items():
        assert words in answer_of(client.get(path).raise_for_status().text), path
    assert "tissue@1: for tumours and tissues" in client.get("/").text
    errors = {"/runs/7": 404, "/matrices/none": 404, "/genes?id=CD19": 404, "/history?since=x": 400, "/compare": 400}
    for path, status in errors.items():
        response = client.get(path)
        assert (response.status_code, "<nav" in response.text) == (status, True), path
        assert not TYPED.search(text_of(response.text))

    values, sheet = simulated.sorted_cells(1)
    named = values.rename(index={"SIM0": "FCGR3A", "SIM1": "FCGR3B", "SIM2": "IL2RA"})
    empty_store.dataset.add(named, "sorts", samples=sheet.replace("NK cell", "whole blood"), **LINEAR)
    assert answer_of(client.get("/genes?id=CD16").text).endswith("Choose one:")
    assert "FCGR3A FCGR3B" in text_of(client.get("/genes?id=CD16").text)
    assert "IL2RA" in client.get("/genes?id=CD25").text
    assert "20 samples and 4 cell types" in answer_of(client.get("/datasets/sorts").text)
    assert 'href="datasets/sorts"' in client.get("/activity?search=SORTS").text
