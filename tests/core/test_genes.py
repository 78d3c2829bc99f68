import pandas as pd
import pytest

from cellbasis.core.biology import HUMAN
from cellbasis.core.genes import GeneTable
from support import DATA, needs_shared

GENES = HUMAN.genes


@pytest.mark.parametrize(
    "given",
    [
        *("CXCL8", " cxcl8 ", "IL8", "NAP-1|3576", "3576", "3576.0", "ENSG00000169429", "ENSG00000169429.11"),
        *("ENSG00000169429.11_PAR_Y", "ENSG00000169429|IL8", "IL8_ENSG00000169429", "ENSG00000999999.2|CXCL8", "MDNCF"),
    ],
)
def test_every_spelling_names_the_same_gene(given):
    assert GENES.resolve([given]) == ["CXCL8"]


def test_missing_and_ambiguous_names_resolve_to_nothing():
    assert GENES.resolve(["", "NA", "NaN", "p40", "no such gene"]) == [None] * 5


def test_ids_retired_with_grch37_resolve():
    assert GENES.resolve(["ENSG00000161570", "ENSG00000271503"]) == ["CCL5", "CCL5"]


def test_renames_never_join_two_genes():
    assert GENES.current_names(["IL8", "CD3E", "made-up"]) == {"IL8": "CXCL8"}
    assert GENES.current_names(["IL8", "CXCL8"]) == {}
    assert GENES.current_names(["IL8", "3576"]) == {}


def test_hash_follows_content_and_not_row_order():
    frame = pd.DataFrame({"symbol": ["A", "B"], "entrez": ["1", "2"], "length": [10, 20]})
    original = GeneTable.from_frame(frame).content_hash
    assert GeneTable.from_frame(frame[::-1]).content_hash == original
    assert GeneTable.from_frame(frame.assign(length=[10, 21])).content_hash != original


@needs_shared
def test_agrees_with_hgnc_and_the_reference_lengths():
    hgnc = pd.read_csv(DATA / "annotation/hgnc_2024.tsv.gz", sep="\t", dtype=str).query("Status == 'Approved'")
    for column in ("Approved symbol", "Ensembl gene ID", "NCBI Gene ID(supplied by NCBI)"):
        known = hgnc.dropna(subset=column)
        assert GENES.resolve(known[column]) == known["Approved symbol"].tolist()
    lengths = pd.read_csv(DATA / "annotation/gene_lengths_grch38.tsv.gz", sep="\t").dropna(subset="eff_length")
    both = lengths.merge(hgnc, left_on="id", right_on="Ensembl gene ID")
    assert len(both) > 35_000
    assert GENES.lengths[both["Approved symbol"]].tolist() == both["eff_length"].tolist()
