"""A table of another species' genes runs on a basis of the same genes, and on no human one. All is simulated."""

import numpy as np
import pandas as pd
import pytest

import cellbasis
from cellbasis.core.errors import InputError
from cellbasis.core.genes import GeneTable, mouse_only_symbols

SHARED = [symbol for symbol in GeneTable.builtin().lengths.index if symbol.startswith("CD")][:60]
MOUSE = [symbol.capitalize() for symbol in [*SHARED, *sorted(mouse_only_symbols())[5000:5020]]]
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
        cellbasis.deconvolve(table.rename(index=spelling), basis.rename(index=str.upper), method="nnls")
