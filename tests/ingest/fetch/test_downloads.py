import gzip
import hashlib
import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import DownloadError, NotFoundError
from cellbasis.ingest.fetch import downloads
from cellbasis.ingest.fetch.published import MATRICES, cached_basis, fetch_basis, recognise
from cellbasis.ingest.reading.basis import read_basis
from cellbasis.ingest.text.files import open_file
from loopback import CAPTCHA, Answer, serving
from support import DATA, needs_shared

TREE = CellTypeTree.builtin()
TABLE = b"gene\ta\nCD4\t1\n"
REAL_INTERVAL = downloads.INTERVAL


@pytest.fixture
def site(monkeypatch):
    with serving(monkeypatch) as site:
        yield site


@pytest.fixture
def get(site, tmp_path):
    def get(**options):
        path = tmp_path / "kept" / "table.txt"
        return downloads.download(f"{site.address}/t", path, lambda draft: open_file(draft).content(), **options)

    return get


def test_a_download_is_recorded_and_not_repeated(site, get):
    site.serve("/t", TABLE)
    path = get()
    record = json.loads(path.with_name("table.txt.json").read_text())
    assert (record["address"], record["sha256"]) == (f"{site.address}/t", hashlib.sha256(TABLE).hexdigest())
    assert pd.Timestamp(record["date"]).tzinfo is not None
    assert get().read_bytes() == TABLE
    assert len(site.requests) == 1


def test_a_damaged_cache_is_filled_again(site, get):
    site.serve("/t", TABLE)
    get().write_bytes(TABLE[:5])
    assert get().read_bytes() == TABLE


@pytest.mark.parametrize("status", [403, 404, 429, 500, 502, 503, 504])
def test_passing_errors_are_retried(site, get, status):
    site.serve("/t", Answer(status=status), Answer(status=status), TABLE)
    assert get().read_bytes() == TABLE


def test_a_transfer_that_breaks_off_is_retried(site, get):
    site.serve("/t", Answer(TABLE[:5], headers={"Content-Length": "99"}), TABLE)
    assert get().read_bytes() == TABLE


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Answer(CAPTCHA), "CAPTCHA"),
        (Answer(b""), "empty"),
        (Answer(gzip.compress(TABLE)[:-6]), "truncated"),
        (Answer(TABLE, headers={"Content-Length": "99"}), "truncated"),
        (Answer(status=404), "404"),
        (Answer(status=503), "503"),
        (Answer(status=302, headers={"Location": "/t"}), "not valid"),
        (Answer(TABLE * 100), "limit"),
        (Answer(TABLE * 100, headers={"Content-Length": ""}), "limit"),
        (Answer(gzip.compress(TABLE * 100), headers={"Content-Encoding": "gzip"}), "limit"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_nothing(site, get, tmp_path, answer, cause):
    site.serve("/t", answer)
    with pytest.raises(DownloadError, match=cause):
        get(limit=1000)
    assert not list((tmp_path / "kept").iterdir())
    assert len(site.requests) <= 6


def test_a_silent_server_times_out(site, get, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUTS", (5, 0.05))
    site.serve("/t", Answer(delay=0.3))
    with pytest.raises(DownloadError, match="in time"):
        get()


def test_retries_and_redirects_stay_within_three_requests_a_second(site, get, monkeypatch):
    monkeypatch.setattr(downloads, "INTERVAL", REAL_INTERVAL)
    site.serve("/t", Answer(status=503), Answer(status=429), Answer(status=302, headers={"Location": "/moved"}))
    site.serve("/moved", TABLE)
    waits = []
    wait = downloads._PACE.wait
    monkeypatch.setattr(downloads._PACE, "wait", lambda: (wait(), waits.append(downloads.time.monotonic())))
    get()
    assert len(waits) == len(site.requests) == 4
    assert waits[-1] - waits[0] > 0.9


def test_retry_after_is_obeyed_up_to_a_limit(site, get, monkeypatch):
    monkeypatch.setattr(downloads, "LONGEST_PAUSE", 0.2)
    site.serve("/t", Answer(status=429, headers={"Retry-After": "86400"}), TABLE)
    get()
    assert all(later - earlier >= 0.2 for (earlier, _), (later, _) in pairwise(site.requests))


@needs_shared
@pytest.mark.parametrize(
    ("name", "unit", "protocol", "quantiles"),
    [
        ("immunostates", "intensity", "standard", 0),
        ("abis-seq", "tpm", "abis", 0),
        ("abis-microarray", "intensity", "abis", 819),
    ],
)
def test_published_matrices_are_fetched_once(site, name, unit, protocol, quantiles):
    for place in MATRICES[name].files:
        site.serve(f"/{place}", (DATA / "signatures/upstream" / Path(place).name).read_bytes())
    assert cached_basis(name, TREE) is None
    basis = fetch_basis(name, TREE)
    table = pd.read_csv(DATA / f"signatures/{name.replace('-', '_')}.tsv", sep="\t", index_col=0)
    pd.testing.assert_frame_equal(basis.values, table, rtol=1e-8)
    assert (basis.unit, basis.protocol, len(basis.target)) == (unit, protocol, quantiles)
    assert list(basis.cell_types) == list(table.columns)
    assert "GPL" in basis.licence and "et al." in basis.citation
    assert cached_basis(name, TREE).content_hash == fetch_basis(name, TREE).content_hash == basis.content_hash
    assert len(site.requests) == len(MATRICES[name].files)


@needs_shared
def test_a_changed_matrix_is_refused(site):
    (place,) = MATRICES["abis-seq"].files
    site.serve(f"/{place}", (DATA / "signatures/upstream" / Path(place).name).read_bytes().replace(b"1", b"2", 1))
    with pytest.raises(DownloadError, match=r"SHA-256.*basis\.import_"):
        fetch_basis("abis-seq", TREE)
    assert cached_basis("abis-seq", TREE) is None


def test_an_unknown_matrix_lists_the_known_ones(site):
    with pytest.raises(NotFoundError, match="immunostates, abis-seq"):
        fetch_basis("lm22", TREE)
    assert not site.requests


@needs_shared
@pytest.mark.parametrize("name", MATRICES)
def test_an_imported_copy_is_recognised(name):
    basis = read_basis(DATA / f"signatures/{name.replace('-', '_')}.tsv")
    known = recognise(replace(basis, values=basis.values.iloc[::-1, ::-1].round(2)))
    assert (known.unit, known.citation, known.protocol) == (MATRICES[name].unit, MATRICES[name].citation, "standard")
    assert recognise(replace(basis, unit="cpm")).unit == "cpm"
    assert recognise(replace(basis, values=basis.values * 2)).citation is None
