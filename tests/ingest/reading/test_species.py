"""A table tells its species by its genes, and runs on a basis of the same. The values are simulated."""

import numpy as np
import pandas as pd
import pytest

import cellbasis
from cellbasis.core.biology import HUMAN, SPECIES, recognise_species
from cellbasis.core.messages import InputError
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression

ORTHOLOGS = SPECIES["mouse"].orthologs(HUMAN)
GENES = SPECIES["mouse"].genes.table.to_pandas().set_index("symbol")
MOUSE = [symbol for symbol in ORTHOLOGS if symbol.startswith("Cd")][:60]
MOUSE += [symbol for symbol in GENES.index if symbol.startswith("H2-")][:20]
SHARES = np.array([[0.2, 0.5], [0.3, 0.1], [0.5, 0.4]])


def mixed(genes):
    """A table, and a basis of its first 40 genes."""
    profiles = pd.DataFrame(np.random.default_rng(0).lognormal(4, 2, (80, 3)), genes, ["B cell", "T cell", "NK cell"])
    return (profiles @ SHARES).set_axis(["a", "b"], axis=1), profiles[:40]


@pytest.mark.parametrize(
    "genes",
    [
        MOUSE,
        [symbol.upper() for symbol in reversed(MOUSE)],
        [f"ENSMUSG{number:011}" for number in range(80)],
        [str(12_400 + 37 * number) for number in range(80)],
        [f"{1_415_670 + number}_at" for number in range(80)],
    ],
    ids=["symbols", "capitals", "Ensembl", "Entrez", "probes"],
)
def test_a_mouse_table_runs_on_a_mouse_basis(genes):
    table, basis = mixed(genes)
    np.testing.assert_allclose(cellbasis.deconvolve(table, basis, method="nnls")[basis.columns], SHARES.T, atol=1e-6)


@pytest.mark.parametrize("spelling", [str, str.upper])
def test_a_mouse_table_is_refused_on_a_human_basis(spelling):
    table, basis = mixed(MOUSE)
    with pytest.raises(InputError, match=r"mouse genes.*basis of that species"):
        cellbasis.deconvolve(table.rename(index=spelling), basis.rename(index=ORTHOLOGS), method="nnls")


@pytest.mark.parametrize("species", SPECIES)
@pytest.mark.parametrize("column", ["symbol", "ensembl", "entrez"])
@pytest.mark.parametrize("spelling", [str, str.upper, str.lower, str.capitalize])
def test_any_choice_of_genes_tells_its_species(species, column, spelling):
    names = SPECIES[species].genes.table[column].to_pandas().str.partition("|")[0]
    for seed in range(3):
        assert recognise_species(names[names != ""].sample(100, random_state=seed).map(spelling).tolist()) == species


def test_letter_case_decides_between_shared_symbols_and_other_names_are_of_no_species():
    lists = (["Cd3e", "Cd19"], ["CD3E", "CD19"], ["gene_1", "1007_s_at"], [])
    assert list(map(recognise_species, lists)) == ["mouse", "human", None, None]


@pytest.mark.parametrize("species", SPECIES.values())
def test_panels_hold_todays_symbols(species):
    genes = [gene for panel in (species.panels | species.type_panels).values() for gene in panel.genes]
    assert species.genes.resolve(genes) == genes


def test_mouse_ids_and_old_symbols_become_symbols():
    ids = ["ENSMUSG00000053044.8", "Emr1", "12478", "Sept9", "ENSMUSG00000032093|Cd3e"]
    assert SPECIES["mouse"].genes.resolve(ids) == ["Cd8b1", "Adgre1", "Cd19", "Septin9", "Cd3e"]


def test_orthologs_are_used_only_when_asked_for_and_keep_their_own_lengths():
    table, basis = mixed(MOUSE)
    found = cellbasis.deconvolve(table, basis.rename(index=ORTHOLOGS), method="nnls", species="human")
    np.testing.assert_allclose(found[basis.columns], SHARES.T, atol=1e-6)
    read = read_expression(table.round(), ReadOptions(unit="counts", species="human"))
    assert (read.species, len(read.values), read.lengths["CD19"]) == (
        HUMAN,
        len(ORTHOLOGS.keys() & MOUSE),
        GENES.at["Cd19", "length"],
    )
