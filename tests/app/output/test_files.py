"""Outputs are written whole, in the format that their name promises, and over nothing that must be kept."""

import os
import resource
import stat
import sys
import threading
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import cellbasis
import simulated
from cellbasis.core.messages import InputError
from cellbasis.output.files import check_destinations, save_bytes, save_files, save_table

TABLE = pd.DataFrame({"B cell": [0.25, 0.5]}, index=pd.Index(["a", "b"], name="sample"))
QUANT = "Name\tLength\tEffectiveLength\tTPM\tNumReads\nCD19\t10\t8\t1\t2\n"


def names():
    return sorted(path.name for path in Path().iterdir())


def test_a_write_that_fails_leaves_the_old_file_and_no_draft():
    Path("r.tsv").write_text("old")
    allowed = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, allowed[1]))
    try:
        with pytest.raises(InputError, match=r"Cannot write big\.tsv: File too large"):
            save_files({Path("r.tsv"): b"new", Path("big.tsv"): bytes(2000)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, allowed)
    assert names() == ["r.tsv"]
    assert Path("r.tsv").read_text() == "old"


def test_a_replaced_file_keeps_its_permissions_and_a_new_one_gets_the_usual():
    Path("private.tsv").touch(0o600)
    Path("usual").touch()
    os.utime("private.tsv", (0, 0))
    save_files({Path("private.tsv"): b"x", Path("new.tsv"): b"x"})
    assert stat.S_IMODE(Path("private.tsv").stat().st_mode) == 0o600
    assert Path("private.tsv").stat().st_mtime > 0
    assert Path("new.tsv").stat().st_mode == Path("usual").stat().st_mode


def test_a_figure_is_saved_with_those_that_go_beside_it():
    save_files({Path("run.svg"): b"main", Path("run-types.svg"): b"types"})
    assert names() == ["run-types.svg", "run.svg"]


def test_links_are_followed():
    Path("kept").mkdir()
    Path("link.tsv").symlink_to("kept/r.tsv")
    for content in (b"first", b"second"):
        save_bytes(content, Path("link.tsv"))
        assert Path("kept/r.tsv").read_bytes() == content
    assert Path("link.tsv").is_symlink()
    Path("circle").symlink_to("circle")
    with pytest.raises(InputError, match="symbolic links"):
        save_bytes(b"", Path("circle"))


def test_a_pipe_is_written_to_and_stays_a_pipe():
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_bytes()))
    reader.start()
    save_table(TABLE, Path("pipe"))
    reader.join()
    assert received == [b"sample\tB cell\na\t0.25\nb\t0.5\n"]
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "-"])
def test_standard_output_is_added_to_even_when_it_is_a_file(name, capfd):
    print("before")
    save_bytes(b"table\n", Path(name))
    print("after")
    assert capfd.readouterr().out == "before\ntable\nafter\n"
    assert names() == []


@pytest.mark.parametrize("name", ["x.xls", "x.zip", "x.png", "x.h5ad", "x.xls.gz"])
def test_a_suffix_that_cannot_be_written_is_refused(name):
    with pytest.raises(InputError, match="cannot be saved as"):
        save_table(TABLE, Path(name))
    assert names() == []


@pytest.mark.parametrize(
    ("outputs", "inputs", "cause"),
    [
        (["in.tsv"], ["in.tsv"], "also an input"),
        (["link.tsv"], [["in.tsv"]], "also an input"),
        (["quants/a/quant.sf"], ["quants"], "in the input folder"),
        (["quants/sheet.tsv"], ["quants"], "in the input folder"),
        (["far.sf"], ["quants"], "in the input folder"),
        (["r.tsv", "quants/../r.tsv"], [], "Two outputs"),
        (["in.tsv", "link.tsv"], [], "Two outputs"),
        (["fig-tree.svg", "fig.svg"], [], "Two outputs"),
        (["quants"], [], "folder that exists"),
        (["none/r.tsv"], [], "folder that exists"),
        (["x" * 300], [], "too long"),
    ],
)
def test_places_that_would_lose_something_are_refused(outputs, inputs, cause):
    Path("quants/a").mkdir(parents=True)
    for name in ("in.tsv", "quants/a/quant.sf", "quants/sheet.tsv", "far.sf"):
        Path(name).write_text(QUANT if name.endswith(".sf") else "text")
    Path("link.tsv").symlink_to("in.tsv")
    Path("quants/b.sf").symlink_to("../far.sf")
    with pytest.raises(InputError, match=cause):
        check_destinations(map(Path, outputs), inputs)


def test_harmless_places_are_accepted():
    for folder, name, text in (("quants", "a.sf", QUANT), ("blood", "r.tsv", "an earlier result")):
        Path(folder).mkdir()
        Path(folder, name).write_text(text)
    outputs = ["quants/new.tsv", "blood/r.tsv", "/dev/null", "/dev/null", "r.tsv", "r-intervals.tsv"]
    assert check_destinations(map(Path, outputs), ["quants", "blood", None, 3, "x" * 300]) is None


@pytest.mark.parametrize("ending", ["", ".wal", ".lock", ".queue", ".revoked"])
def test_a_store_and_its_side_files_are_refused(ending):
    Path("lab.duckdb").write_bytes(bytes(8) + b"DUCK")
    with pytest.raises(InputError, match=r"is a database|The store lab\.duckdb uses"):
        check_destinations([Path(f"lab.duckdb{ending}")])


def test_no_tsv_file_holds_a_live_formula(lab, cli, monkeypatch):
    names = ["=1+1", "@SUM(A1)", "-2+3", "+A1", "-7"]
    values = simulated.mixtures(3, count=5)[0].set_axis(names, axis=1)
    lab.deconvolve(values, "lab", method="lm", unit="tpm", log="none")
    cli("runs", "export", 2, "-o", "named.tsv")
    with Path("redirected.tsv").open("w") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        cli("runs", "export", 2)
    Path("run.zip").write_bytes(lab.runs.bundle(2))
    for path in (Path("named.tsv"), Path("redirected.tsv"), zipfile.Path("run.zip", "estimates.tsv")):
        written = [line.partition("\t")[0] for line in path.read_text().splitlines()[1:]]
        assert written[:4] == [f"'{name}" for name in names[:4]]
    assert "\n-7\t" in Path("named.tsv").read_text()
    assert lab.runs.which("named.tsv")["run_id"].tolist() == [2] and cellbasis.replay("run.zip").identical
