import http.client
import re
import stat
import time
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

import simulated
from cellbasis.web import uploads
from cellbasis.web.server import PAGES
from serving import tsv

HTML = {"Accept": "text/html"}
LINEAR = {"unit": "tpm", "log": "none"}


def operations(client):
    paths = client.json("/openapi.json")["paths"]
    return [(method.upper(), re.sub(r"{\w+}", "1", path)) for path in paths for method in paths[path]]


def sign_in(browser, token):
    """The private path that a link leads to. The client keeps the cookie."""
    response = browser.get("/", params={"token": token}, headers=HTML)
    assert response.status_code == 303
    return response.headers["location"]


def test_nothing_answers_without_a_token(client):
    others = [re.sub(r"{\w+}", "1", route.path) for module in PAGES for route in module.router.routes]
    others += ["/openapi.json", "/static/forms.js", "/nowhere", "/s/0123456789abcdef/"]
    requests = operations(client) + [("GET", path) for path in others]
    assert len(requests) > 80
    with client.using(None) as stranger, client.using("0" * 64) as guesser:
        for method, path in requests:
            assert stranger.request(method, path).status_code == 401, path
        assert guesser.get("/api/runs").status_code == 401
        assert stranger.get("/", params={"token": "é"}).status_code == 401
        assert stranger.get("/api/runs", params={"token": client.token}).status_code == 200


def test_a_link_trades_its_token_for_a_cookie_that_goes_to_one_secret_path(client):
    with client.using(None) as browser:
        response = browser.get("/history", params={"token": client.token, "cohort": "bulk"}, headers=HTML)
        home = re.fullmatch(r"(/s/\w{16}/)history\?cohort=bulk", response.headers["location"])[1]
        cookie = response.headers["set-cookie"]
        assert f"Path={home}; HttpOnly; SameSite=Lax" in cookie
        page = browser.get(home + "history")
        assert page.status_code == 200
        assert client.token not in cookie + page.text
        assert "script-src 'self'" in page.headers["content-security-policy"]
        assert "unsafe" not in page.headers["content-security-policy"]
        assert browser.post(home + "api/runs/1/replay").status_code == 403
        assert browser.post(home + "api/runs/1/replay", headers={"Origin": client.address}).status_code == 202
    with client.using(None) as stranger:
        assert home not in stranger.get("/").text
        assert stranger.get(home).status_code == 401
        assert stranger.get(home, headers={"Cookie": cookie.partition("=")[0] + "=0"}).status_code == 401


def test_other_hosts_and_sites_are_refused_even_with_a_token(lab, serve):
    client = serve(lab, names=["Lab.example"])
    refused = [
        {"Host": "other.example"},
        {"Host": "localhost.other.example:8000"},
        {"Host": "127.0.0.1@other.example"},
        {"Host": "192.0.2.1"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"},
    ]
    accepted = [
        {"Host": "localhost:9000", "Origin": "http://localhost:9000"},  # through an SSH tunnel
        {"Host": "[::1]:9000"},
        {"Host": "lab.example", "Origin": "https://lab.example"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ]
    statuses = [client.get("/api/runs", headers=headers).status_code for headers in refused + accepted]
    assert statuses == [403] * len(refused) + [200] * len(accepted)


def test_named_tokens_are_logged_limited_and_revocable(client, lab, cli):
    writer, reader = cli("token", "add", "bench").out.strip(), cli("token", "add", "guest", "--read-only").out.strip()
    with client.using(writer) as bench, client.using(reader) as guest, client.using(None) as browser:
        bench.job("/api/runs", cohort="bulk", basis="lab", method="nnls")
        assert lab.log().iloc[-1][["action", "created_by"]].tolist() == ["deconvolve", "bench"]
        assert guest.json("/api/runs")["total"] == 2
        assert "<fieldset disabled" in guest.get("/").text
        changes = [(method, path) for method, path in operations(client) if method != "GET"]
        assert {guest.request(*change).status_code for change in changes} == {403}

        home = sign_in(browser, writer)
        assert browser.get(home + "history").status_code == 200
        cli("token", "revoke", "bench")
        assert bench.get("/api/runs").status_code == browser.get(home + "history").status_code == 401
    listed = cli("token", "list").out
    assert "guest" in listed and "bench" not in listed and "hash" not in listed
    assert "Revoke it first" in cli("token", "add", "guest", code=2).err
    assert reader not in lab.sql("SELECT * FROM tokens").to_csv() + lab.log().to_csv()


def test_a_request_cannot_name_a_file_on_the_server(client, tmp_path):
    Path("cohort.tsv").write_bytes(tsv(simulated.mixtures(1)[0]))
    Path("matrix.tsv").write_bytes(tsv(simulated.profiles()))
    for cohort, matrix in [("cohort.tsv", "matrix.tsv"), (f"{tmp_path}/cohort.tsv", f"{tmp_path}/matrix.tsv")]:
        assert "no cohort named" in client.job("/api/runs", "failed", cohort=cohort, basis="lab", **LINEAR)["error"]
        assert "no basis named" in client.job("/api/runs", "failed", cohort="bulk", basis=matrix)["error"]
        assert "no basis named" in client.job("/api/runs/1/impact", "failed", basis=matrix)["error"]
        assert client.post("/api/runs", json={"data": cohort}).status_code == 422
        for field in ("samples", "annotation", "gene_table", "target", "store"):
            assert client.post("/api/runs", json={"cohort": "bulk", field: cohort}).status_code == 422
        assert client.post("/api/datasets/first/relabel", json={"labels": cohort}).status_code == 422
        assert client.post("/api/imports", json={"path": cohort}).status_code == 422
        assert "no basis named" in client.job("/api/runs/1/repeat", "failed", basis=matrix)["error"]
        assert "no cohort named" in client.job("/api/evaluations", "failed", cohorts=[cohort], bases=["lab"])["error"]
    assert client.get("/api/bases/matrix.tsv").status_code == 404


def test_messages_name_files_but_no_folder(client, lab, tmp_path):
    job = client.job("/api/inspections", "failed", data=client.upload(b"", "../../empty.tsv"))
    assert job["error"].startswith("empty.tsv is empty")
    lab.path.unlink()
    for response in (client.get("/api/runs"), client.get("/history")):
        assert response.status_code == 503
        assert "cellbasis.duckdb" in response.text and str(tmp_path) not in response.text


def test_uploads_are_private_limited_and_removed(lab, serve, tmp_path):
    client = serve(lab, upload_limit=1000)
    [folder] = (tmp_path / "temporary").iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    def files():
        return [path.name for path in folder.glob("*/*")]

    assert client.post("/api/uploads", content=b"x" * 1001).status_code == 413
    assert client.post("/api/uploads", content=iter([b"x" * 600] * 2)).status_code == 413
    assert client.post("/api/uploads", files={"file": b"x"}).status_code == 415
    assert client.post("/api/runs", json={"cohort": "x" * 5 * 10**6}).status_code == 413
    assert files() == []
    held = [client.upload(b"x" * 1000, r"C:\data\a.tsv") for _ in range(uploads.KEPT_AT_ONCE)]
    assert "too many uploads" in client.post("/api/uploads", content=b"x").text
    assert files() == ["a.tsv"] * len(held)
    for upload in held:
        assert client.delete(f"/api/uploads/{upload}").status_code == 204
    assert files() == []
    assert "expired" in client.post("/api/inspections", json={"data": held[0]}).json()["error"]


def test_unused_uploads_expire(lab, serve, monkeypatch):
    monkeypatch.setattr(uploads, "KEPT_SECONDS", 0.3)
    client = serve(lab)
    upload = client.upload(b"x")
    time.sleep(1)
    assert client.delete(f"/api/uploads/{upload}").status_code == 404


def test_a_strangers_upload_is_refused_before_it_is_sent(client):
    connection = http.client.HTTPConnection(client.address.removeprefix("http://"), timeout=30)
    connection.request("POST", "/api/uploads", headers={"Content-Length": "1000000"})
    assert connection.getresponse().status == 401
    connection.close()


@given(st.text(max_size=400) | st.text("./\\: a", max_size=8))
def test_any_name_becomes_one_plain_file_name(name):
    safe = uploads.base_name(name)
    assert (Path("/folder") / safe).resolve().parent == Path("/folder")
    assert safe.isprintable() and "\\" not in safe and len(safe.encode()) < 255
