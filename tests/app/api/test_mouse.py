"""A mouse lab's whole job, beside a human one in the same store. The bulk samples are simulated from ImmGen's cells."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cellbasis
from cellbasis.analysis.qc.checks import check
from cellbasis.core.biology import SPECIES
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import ConflictError, InputError
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.registry.versions.supplied import built_in
from support import DATA, needs_shared

pytestmark = needs_shared
IMMGEN = DATA / "mouse/immgen_uli"
SORTS = {
    "B.Fo.Sp": "B cell",
    "T.4.Nve.Sp": "CD4 T cell",
    "T.8.Nve.Sp": "CD8 T cell",
    "NK.27-11b+.Sp": "NK cell",
    "Mo.6C+II-.Bl": "monocyte",
    "GN.Sp": "neutrophil",
}
SHARES = pd.DataFrame(np.random.default_rng(0).dirichlet([8, 4, 3, 2, 2, 3], 12), columns=list(SORTS.values()))
SHARES = SHARES.rename(index="m{}".format).rename_axis("sample")


@pytest.fixture(scope="module")
def sorts():
    return pd.read_csv(IMMGEN / "expression.tsv.gz", sep="\t", index_col=0)[list(SORTS)].rename(columns=SORTS)


@pytest.fixture(scope="module")
def bulk(sorts):
    factors = pd.Series(built_in("mouse").mrna_factors)[SHARES.columns]
    return (sorts / sorts.sum() * factors * 2e7 @ SHARES.T).round()


@pytest.mark.parametrize("names", ["symbol", "ensembl"])
def test_a_mouse_table_needs_no_option(bulk, names):
    genes = SPECIES["mouse"].genes.table.to_pandas().set_index("symbol", drop=False)[names].str.partition("|")[0]
    found = cellbasis.deconvolve(bulk[bulk.index.isin(genes.index)].rename(index=genes))
    assert "The genes are mouse genes, so the matrix is mouse." in found.attrs["notes"]
    assert found[SHARES.columns].corrwith(SHARES).min() > 0.9
    assert found["other cell"].max() < 0.01


def test_a_real_b_cell_lymphoma_is_mostly_b_cells():
    """Part of a tumour passes for `other cell`."""
    assert cellbasis.deconvolve(DATA / "more/formats/lymphomaRNAseq.rda")["B cell"].min() > 0.7


def test_real_blood_and_spleen_come_closer_to_cytometry_than_through_orthologs():
    folder, types = DATA / "mouse/petitprez", ["B cell", "NK cell", "monocyte", "neutrophil"]
    measured = pd.read_csv(folder / "measured.tsv", sep="\t", index_col=0)
    measured = measured[["B cell", "NK cell", "Monocyte", "Neutrophil"]].set_axis(types, axis=1)
    own, borrowed = (
        cellbasis.deconvolve(folder / "expression.tsv.gz", level="broad", species=species)[types]
        for species in ("mouse", "human")
    )
    assert own.corrwith(measured).mean() > max(0.85, borrowed.corrwith(measured).mean())
    assert ((own - measured) ** 2).mean(axis=None) < ((borrowed - measured) ** 2).mean(axis=None)


def test_wrong_labels_are_found_by_the_markers_of_mice():
    sheet = pd.read_csv(IMMGEN / "samples.tsv", sep="\t", index_col=0).loc[[*SORTS, "Treg.4.25hi.Sp"]]
    sheet["cell_type"] = ["NK cell", "CD4 T cell", "CD4 T cell", "NK cell", "B cell", "neutrophil", "CD4 T cell"]
    data = read_expression(IMMGEN / "expression.tsv.gz", ReadOptions(unit="counts")).select(sheet.index)
    found = check({"mice": replace(data, samples=sheet)}, CellTypeTree.builtin()).table
    assert found["resembles"].tolist() == ["B cell", "CD8 T cell", "monocyte", "regulatory T cell"]


def test_mice_and_people_share_a_store_and_never_mix(sorts, bulk):
    store, human = cellbasis.Store.init("lab.duckdb"), DATA / "sorted/hoek_gse64655"
    sheet = pd.DataFrame({"sample": sorts.columns, "cell_type": sorts.columns})
    store.dataset.add(sorts, "mice", samples=sheet, unit="counts")
    store.dataset.add(human / "expression.tsv.gz", "people", samples=human / "samples.tsv")
    arms = pd.DataFrame({"arm": ["a", "b"] * 6}, SHARES.index)
    store.cohort.add(bulk, "spleens", samples=arms, measured=SHARES)
    assert store.dataset.list()["species"].tolist() == ["mouse", "human"]
    assert store.dataset.qc("mice").table.empty
    assert set(store.dataset.gene("Cd19")["dataset"]) == {"mice"}

    with pytest.raises(ConflictError, match="several species"):
        store.basis.build("own")
    with pytest.raises(InputError, match="cannot be mixed"):
        store.basis.build("own", datasets=["mice", "people"])
    with pytest.raises(InputError, match="cannot be mixed"):
        store.basis.extend("blood", datasets=["mice"])
    store.basis.build("own", species="mouse")
    store.basis.extend("mouse")
    store.basis.calibrate("mouse", "spleens")
    for ref in ("own", "mouse@2", "mouse@3"):
        found = cellbasis.deconvolve("spleens", ref, store=store)
        assert found[SHARES.columns].corrwith(SHARES).min() > 0.9
    assert set(cellbasis.evaluate.accuracy("spleens", store=store).table["basis"]) == {"mouse@1"}
    store.basis.promote("mouse@3")
    run = cellbasis.deconvolve("spleens", store=store).attrs
    assert (run["basis"], run["version"]) == ("mouse", 3)
    assert "B cell" in set(cellbasis.compare(run["run_id"], "arm", store=store)["cell_type"])

    store.cohort.add(bulk, "as-human", samples=arms, species="human")
    with pytest.raises(InputError, match="cannot be mixed"):
        cellbasis.meta(["spleens", "as-human"], "arm", store=store)
