import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cellbasis
from cellbasis.core.messages import InputError


@pytest.fixture(scope="module")
def parts(templates):
    packed = cellbasis.Store(templates / "lab.duckdb").runs.bundle(1)
    with zipfile.ZipFile(io.BytesIO(packed)) as whole:
        return {name: whole.read(name) for name in whole.namelist()}


def replayed(parts):
    with zipfile.ZipFile("run.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return cellbasis.replay("run.zip")


def with_manifest(parts, change):
    manifest = json.loads(parts["manifest.json"])
    change(manifest)
    return parts | {"manifest.json": json.dumps(manifest)}


def test_a_bundle_replays_with_no_store(parts):
    assert replayed(parts).identical
    assert b"lab (version 1" in parts["methods.txt"]


@pytest.mark.parametrize(
    ("names", "old", "new"),
    [
        (["estimates.tsv"], b"0.2", b"0.3"),
        (["exact.json"], b"0.2", b"0.3"),
        (["methods.txt"], b"version 1", b"version 2"),
        (["manifest.json", "methods.txt"], b"lab", b"blood"),
        (["manifest.json"], b'"seed": 0', b'"seed": 1'),
    ],
)
def test_an_edited_bundle_is_refused(parts, names, old, new):
    assert all(old in parts[name] for name in names)
    with pytest.raises(InputError, match="altered"):
        replayed(parts | {name: parts[name].replace(old, new) for name in names})


def test_a_bundle_of_the_first_format_is_refused_with_the_cure(parts):
    with pytest.raises(InputError, match="from its store again"):
        replayed(with_manifest(parts, lambda manifest: manifest.update(format=1)))


@pytest.mark.parametrize("name", ["manifest.json", "exact.json"])
@pytest.mark.parametrize(
    "content", ["[" * 100_000, "{}", "[]", "null", '{"format": "1"}', '{"format": 1', b"\xff"], ids=range(7)
)
def test_bad_json_is_a_clear_error(parts, name, content):
    with pytest.raises(InputError, match="not a whole run bundle"):
        replayed(parts | {name: content})


def test_any_missing_entry_is_a_clear_error(parts):
    manifest = json.loads(parts["manifest.json"])
    for group in ("run", "settings", "hashes"):
        for name in manifest[group]:
            cut = manifest | {group: {key: value for key, value in manifest[group].items() if key != name}}
            with pytest.raises(InputError):
                replayed(parts | {"manifest.json": json.dumps(cut)})


def test_a_small_bundle_cannot_stand_for_a_huge_one(parts):
    with pytest.raises(InputError, match="past the limit"):
        replayed(parts | {"exact.json": "[" + "[]," * 5_000_000 + "[]]"})
    zeros = pd.DataFrame(np.zeros((200_000, 40), np.float32), ["gene"] * 200_000).rename(columns=str)
    with pytest.raises(InputError, match="past the limit"):
        replayed(parts | {"input.parquet": zeros.to_parquet()})


def test_a_cut_file_is_a_clear_error(parts):
    replayed(parts)
    Path("cut.zip").write_bytes(Path("run.zip").read_bytes()[:2000])
    with pytest.raises(InputError, match="not a whole run bundle"):
        cellbasis.replay("cut.zip")
