"""Damaged files give a result or an InputError, and nothing else: not even a warning."""

import random
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from cellbasis.core.basis import Basis
from cellbasis.core.messages import InputError
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.annotation import read_annotation
from cellbasis.ingest.reading.basis import read_basis, read_target
from cellbasis.ingest.reading.inspection import inspect
from cellbasis.ingest.text.text_table import read_text_table

GENES = ["CD3E", "CD19", "IL8", "CXCL8", "3-Mar", "ENSG00000198851.2", "LYZ", "NKG7", "CD14", "CD4", "GNLY"]
ROWS = "".join(f"{gene}\t{at * 37}\t{at * at}.5\n" for at, gene in enumerate(GENES))
SEEDS = {
    "tsv": "# note\ngene\ta\tb\n" + ROWS,
    "csv": 'Title\n"";"a";"b"\n' + ROWS.replace("\t", ";").replace(".5", ",5"),
    "tiny": "a b\nCD3E 1.5 2\n",
    "samples in rows": "sample," + ",".join(GENES) + "\ns1" + ",40" * 11 + "\ns2" + ",3.5" * 11 + "\n",
    "gct": "#1.3\n11\t2\t0\t1\nid\ta\tb\nsex\tF\tM\n" + ROWS,
    "series": '!Series_type\t"Expression"\n!Sample_geo_accession\t"GSM1"\t"GSM2"\n'
    '!Sample_characteristics_ch1\t"a: b"\t"c"\n!series_matrix_table_begin\n"ID_REF"\t"GSM1"\t"GSM2"\n'
    f"{ROWS}!series_matrix_table_end\n",
    "soft": "^PLATFORM = GPL1\n!platform_table_begin\nID\tSymbol\nCD3E\tCD3E\nLYZ\tLYZ\n!platform_table_end\n"
    + "".join(f"^SAMPLE = GSM{n}\n!sample_table_begin\nID_REF\tVALUE\tP\n{ROWS}!sample_table_end\n" for n in (1, 2)),
    "salmon": "Name\tTPM\tNumReads\n" + ROWS,
    "star": "N_unmapped\t1\t1\t1\n" + ROWS.replace(".5", "\t2"),
    "htseq": "".join(f"{gene}\t{at}\n" for at, gene in enumerate(GENES)),
}
PIECES = [*'\t\n\r",;#!^ -.0e\0é=', "", "NA", "inf", "1e308", "-1e308", "\n\n", "\t\t", "9" * 30, "gene", "²", "1,000"]
BASIS = Basis(pd.DataFrame({"T": [9.0, 1.0], "B": [1.0, 9.0]}, ["CD3E", "CD19"]))
OPTIONS = [{}, {"log": "2"}, {"unit": "counts"}, {"unit": "intensity", "log": "none"}, {"exact_genes": True}]
READERS = [read_basis, read_target, read_text_table, read_annotation]


def damaged(text, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, lines = rng.randrange(len(text) + 1), text.splitlines(keepends=True) or [""]
        line = rng.randrange(len(lines))
        text = rng.choice(
            [
                text[:at] + rng.choice(PIECES) + text[at + rng.choice([0, 1, 6]) :],
                text[:at] + rng.choice(PIECES) + text[at:],
                text[:at],
                text.replace(text[at : at + 1] or "\t", rng.choice(PIECES)),
                "".join(lines[:line] + lines[line + rng.choice([1, 9]) :]),
                "".join([*lines[:line], rng.choice(lines), *lines[line:]]),
            ]
        )
    return text.encode(rng.choice(["utf-8"] * 8 + ["utf-16", "cp1252"]))


def read_damaged(kind, seed):
    rng = random.Random(f"{kind}{seed}")
    Path("fuzzed").write_bytes(damaged(SEEDS[kind], rng))
    with suppress(InputError):
        rng.choice(READERS)("fuzzed")
    try:
        return inspect("fuzzed", ReadOptions(**rng.choice(OPTIONS)), lambda _: BASIS)["samples"] > 0
    except InputError:
        return False


@pytest.mark.parametrize("kind", SEEDS)
def test_damaged_files(kind):
    assert {read_damaged(kind, seed) for seed in range(20)} == {True, False}
