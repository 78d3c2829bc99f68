import io
import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import cellbasis
import simulated
from cellbasis.registry.store.database import Database
from serving import tsv
from support import ROOT

LINEAR = {"unit": "tpm", "log": "none"}


def rows(result, table):
    return pd.DataFrame(result["tables"][table]["items"])


def test_a_run_equals_the_command_lines(client, cli):
    Path("blood.tsv").write_bytes(content := tsv(simulated.mixtures(3)[0]))
    settings = {"basis": "lab", "method": "rlm", "level": "lineage", "permutations": 20, "seed": 4, **LINEAR}
    printed = cli("deconvolve", "blood.tsv", *(f"--{name}={value}" for name, value in settings.items())).out
    data = client.upload(content, "blood.tsv")
    assert client.job("/api/inspections", data=data, basis="lab", **LINEAR)["record"]["samples"] == 12
    job = client.job("/api/runs", data=data, **settings)
    assert (job["record"]["run_id"], job["record"]["cohort"]) == (3, "blood.tsv")
    assert client.get("/api/runs/3/tables/estimates.tsv").text == printed
    expected = json.loads(cli("runs", "export", 2, "--json").out)
    assert client.json("/api/runs/3")["tables"]["estimates"]["items"] == expected


def test_a_manifest_names_only_its_uploads(client):
    values, sheet = simulated.sorted_cells(71)
    Path("local.tsv").write_bytes(tsv(values))
    files = {"lab/x/e.tsv": client.upload(values), "lab/x/s.tsv": client.upload(sheet)}
    rows = {"name": ["listed", "local"], "file": ["x/e.tsv", str(Path("local.tsv").resolve())], "samples": "x/s.tsv"}
    manifest = client.upload(pd.DataFrame(rows | LINEAR))
    assert client.post("/api/datasets/manifest", json={"manifest": manifest}).status_code == 422
    job = client.job("/api/datasets/manifest", "failed", manifest=manifest, files=files)
    assert "holds 1 of the 2 rows" in job["error"] and "None of the files" in job["error"]


def test_a_quantifiers_files_are_read_as_one_cohort(client):
    values = simulated.mixtures(3, count=2)[0]
    salmon = {"Length": 1000, "EffectiveLength": 800.0}
    files = [
        client.upload(
            pd.DataFrame(salmon | {"TPM": column, "NumReads": column}).rename_axis("Name"), f"{name}.quant.sf"
        )
        for name, column in values.items()
    ]
    run = client.job("/api/runs", data=files, basis="lab", method="nnls", exact_genes=True)["record"]["run_id"]
    assert rows(client.json(f"/api/runs/{run}"), "estimates")["sample"].tolist() == ["m0", "m1"]
    assert "same name" in client.post("/api/runs", json={"data": [files[0]] * 2}).json()["error"]


def test_pages_of_a_table_add_up_to_it(client):
    whole = client.json("/api/estimates", cohort="bulk")["tables"]["estimates"]
    pages = [client.json("/api/estimates", cohort="bulk", limit=25, offset=at) for at in (0, 25, 50, 75)]
    assert whole["total"] == len(whole["items"]) == 60
    assert [row for page in pages for row in page["tables"]["estimates"]["items"]] == whole["items"]
    assert client.json("/api/log", limit=2, offset=1)["items"] == client.json("/api/log")["items"][1:3]
    assert client.get("/api/estimates").status_code == 400


def test_history(client, lab):
    sheet = pd.DataFrame({"sample": [f"m{n}" for n in range(12)], "arm": ["a", "b"] * 6, "donor": list("uvwxyz") * 2})
    client.job("/api/runs", cohort="bulk", basis="lab", method="lm", samples=client.upload(sheet))
    assert [run["run_id"] for run in client.json("/api/runs", method="lm", basis="lab@1")["items"]] == [2]
    assert set(rows(client.json("/api/estimates", donor="u"), "estimates")["sample"]) == {"m0", "m6"}
    assert client.job("/api/runs/2/replay")["record"]["identical"]
    impact = client.job("/api/runs/2/impact", group="arm")
    assert rows(impact, "shifts")["largest_shift"].max() == 0
    assert client.get(f"/api/jobs/{impact['id']}/figures/conclusions.png").content.startswith(b"\x89PNG")
    compared = rows(client.json("/api/runs/2/compare/1", group="arm"), "conclusions")
    assert compared["q_after"].tolist() == lab.runs.compare(2, 1, group="arm").tables["conclusions"]["q_after"].tolist()
    exported = client.get("/api/runs/1/tables/estimates.xlsx").content
    assert 1 in rows(client.job("/api/runs/which", table=client.upload(exported, "t.xlsx")), "runs")["run_id"].tolist()
    assert zipfile.ZipFile(io.BytesIO(client.get("/api/runs/1/bundle.zip").content)).testzip() is None


def test_datasets_and_matrices(client, lab):
    values, sheet = simulated.sorted_cells(2)
    sheet["cell_type"] = sheet["cell_type"].replace("NK cell", "tube 4")
    new = {"name": "second", "data": client.upload(values), "samples": client.upload(sheet), **LINEAR}
    assert rows(client.job("/api/datasets", "failed", **new), "proposal").loc[0, "label"] == "tube 4"
    client.job("/api/datasets", labels={"tube 4": "NK cell"}, **new)
    client.job("/api/datasets/second/relabel", cell_types={"d2_0": "monocyte"})
    checked = client.job("/api/datasets/second/qc")
    assert rows(checked, "findings")["sample"].tolist() == ["d2_0"]
    assert "1 sample looks doubtful" in client.get(f"/jobs/{checked['id']}").text
    assert rows(client.json("/api/coverage"), "grid")["n_samples"].sum() == 40
    assert client.json("/api/gene", id="SIM0")["tables"]["samples"]["total"] == 40
    client.job("/api/datasets/second/retire", reason="a swap")
    assert not client.json("/api/status")["items"][0]["stale"]
    client.job("/api/datasets/second/reinstate")
    client.job("/api/datasets/second/relabel", cell_types={"d2_0": "-"})

    assert client.job("/api/bases/lab/rebuild")["record"]["ref"] == "lab@2"
    assert rows(client.json("/api/bases/lab@1/diff/lab@2"), "inputs")["name"].tolist() == ["second"]
    assert client.job("/api/bases", name="two", cell_types=["B cell", "monocyte"])["record"]["n_cell_types"] == 2
    client.job("/api/bases/import", name="given", source=client.upload(simulated.profiles()), unit="tpm")
    assert client.job("/api/bases/given/extend", datasets=["first"])["record"]["parent"] == "given@1"
    assert client.job("/api/bases/given/calibrate", cohort="bulk")["tables"]
    exported = pd.read_csv(io.BytesIO(client.get("/api/bases/given@2/tables/values.csv").content), index_col=0)
    pd.testing.assert_frame_equal(exported, lab.basis.export("given@2", all_genes=True))

    values, shares = simulated.mixtures(9)
    client.job("/api/cohorts", name="more", data=client.upload(values), measured=client.upload(shares), **LINEAR)
    assert [cohort["measured"] for cohort in client.json("/api/cohorts")["items"]] == [True, True]


def test_names_stay_text_in_pages_figures_headers_and_spreadsheets(client):
    markup, formula = '<img src=x onerror="alert(1)">$x^$', "=1+1"
    values = simulated.mixtures(3, count=2)[0].set_axis([markup, formula], axis=1)
    name = f'{markup}\r\nX-Injected: "1" é'
    job = client.job("/api/runs", data=client.upload(values), name=name, basis="lab", method="nnls", **LINEAR)
    for path in ("/runs/2", "/history", "/activity", "/jobs", f"/jobs/{job['id']}", "/api/runs/2/report.html"):
        page = client.get(path).raise_for_status().text
        assert "&lt;img src=x" in page and "<img src=x" not in page
    figure = client.get("/api/runs/2/figures/composition.svg")
    assert "<img" not in figure.text and "sandbox" in figure.headers["content-security-policy"]
    table = client.get("/api/runs/2/tables/estimates.csv")
    assert "x-injected" not in table.headers and table.headers["content-disposition"].count('"') == 2
    assert f"\n'{formula}," in table.text
    book = io.BytesIO(client.get("/api/runs/2/tables/estimates.xlsx").content)
    assert pd.read_excel(book, engine="openpyxl")["sample"][1] == formula


def test_the_store_is_opened_again_only_after_a_change(client, lab, monkeypatch):
    monkeypatch.setattr("cellbasis.web.cache.SETTLED_SECONDS", 1e9)
    opened, connect = [], Database.connect
    with client.using(lab.tokens.add("bench")) as bench:
        assert bench.json("/api/runs")["total"] == 1
        monkeypatch.setattr(Database, "connect", lambda *given, **named: opened.append(1) or connect(*given, **named))
        assert bench.json("/api/runs")["total"] == 1
        assert not opened
        lab.deconvolve("bulk", "lab", method="lm")
        assert bench.json("/api/runs")["total"] == 2


def test_analyses_are_recorded_and_found_again(client, lab):
    sheet = pd.DataFrame({"sample": [f"m{n}" for n in range(12)], "arm": ["a", "b", "c"] * 4})
    client.job("/api/cohorts/bulk/annotate", samples=client.upload(sheet))
    shown = client.json("/api/runs/1/groups", group="arm", reference="b")
    expected = cellbasis.compare(1, "arm", reference="b", store=lab, record=False)
    assert rows(shown, "differences")["q"].tolist() == expected["q"].tolist()
    assert client.json("/api/analyses")["total"] == 0
    number = client.job("/api/runs/1/groups", group="arm", reference="b")["record"]["analysis_id"]
    assert client.json(f"/api/analyses/{number}")["notes"] == shown["notes"]
    genes = rows(client.job("/api/runs/1/differential", group="arm"), "genes")
    assert {"gene", "log2_fold_change", "p", "q"} <= set(genes)
    assert client.job("/api/impact")["tables"]["analyses"]["total"] == 2
    number = client.job("/api/evaluations", cohorts=["bulk"], bases=["lab"])["record"]["evaluation_id"]
    assert "lab@1 has mean r" in client.json(f"/api/evaluations/{number}")["notes"][0]


def test_maintenance(client, lab):
    lab.backup("colleague.duckdb")
    simulated.add_sorted(cellbasis.Store("colleague.duckdb"), "theirs", 2)
    client.job("/api/imports", path=client.upload(Path("colleague.duckdb").read_bytes(), "colleague.duckdb"))
    client.job("/api/datasets/theirs/rename", new="second")
    client.job("/api/datasets/second/set-aside", samples=["d2_0", "d2_1"], reason="clumped")
    client.job("/api/datasets/second/restore", samples=["d2_1"])
    client.job("/api/datasets/second/edit", citation="Us, 2026")
    shown = client.json("/api/datasets/second")
    assert rows(shown, "samples")["set_aside"].dropna().tolist() == ["clumped"]
    archive = client.upload(client.get("/api/datasets/second/export.zip").content, "second.zip")
    client.job("/api/datasets/second/remove")
    assert client.job("/api/datasets", data=archive, name="again")["record"]["citation"] == "Us, 2026"
    assert "run 1" in client.job("/api/cohorts/bulk/remove", "failed")["error"]

    whole = client.upload(client.get("/api/bases/lab/matrix.zip").content, "lab.zip")
    copy = client.job("/api/bases/import", source=whole, name="copy")["record"]
    assert copy["content_hash"] == lab.basis.show("lab").content_hash
    client.job("/api/bases/copy/retire")
    client.job("/api/settings", donor_column="volunteer", auto_rebuild=True)
    assert (lab.donor_column(), lab.basis.auto_rebuild(), "copy" in lab.basis.names()) == ("volunteer", True, False)
    assert client.job("/api/verifications")["record"]["is_whole"]


def test_a_sheet_among_the_files_is_taken_for_what_it_is(client, lab):
    values = simulated.mixtures(3, count=4)[0]
    sheet = client.upload(pd.DataFrame({"sample": values.columns, "age": [30, 40, 50, 60]}), "ages.tsv")
    run = {"basis": "lab", "method": "lm", **LINEAR}
    client.job("/api/runs", data=[sheet, client.upload(values, "blood.tsv")], **run)
    assert lab.runs.samples(2)["age"].tolist() == ["30", "40", "50", "60"]
    two = [client.upload(values, "blood.tsv"), client.upload(values, "more.tsv")]
    assert "one table at a time" in client.post("/api/runs", json={"data": two}).json()["error"]


@pytest.mark.parametrize(
    ("language", "needs", "command"),
    [("bash", "jq", ["bash", "-e", "script"]), ("r", "Rscript", ["Rscript", "script"])],
)
def test_the_examples_in_the_docs(client, lab, language, needs, command):
    if not shutil.which(needs) or (language == "r" and subprocess.run([needs, "-e", "library(httr)"]).returncode):
        pytest.skip(f"needs {needs}, with curl or httr")
    script = re.search(f"```{language}\n(.*?)```", (ROOT / "docs/service.md").read_text(encoding="utf-8"), re.S)[1]
    Path("script").write_text(script + 'write.csv(estimates, "estimates.csv", row.names = FALSE)' * (language == "r"))
    profiles = lab.basis.load("blood").basis.values
    Path("cohort.tsv").write_bytes(tsv(profiles.iloc[:, :2] + profiles.mean(axis=1).to_numpy()[:, None]))
    subprocess.run(
        command, env=os.environ | {"URL": client.address, "TOKEN": client.token, "no_proxy": "*"}, check=True
    )
    got = pd.read_csv("estimates.csv", index_col="sample")[profiles.columns]
    pd.testing.assert_frame_equal(got, lab.runs.export(2)[profiles.columns])
