from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from cellbasis.core.basis import Basis
from cellbasis.core.messages import InputError
from cellbasis.registry.builders.immunostates.builder import (
    ImmunoStatesParameters,
    ProfileParameters,
    build,
    reestimate,
)
from simulated_sorted import GENES, TYPES, dataset, reference, true_profiles

TRUTH = true_profiles()[TYPES]
DEFAULTS = ProfileParameters()
TEMPLATE = Basis(
    pd.DataFrame(np.random.default_rng(0).random((180, len(TYPES))), GENES[:180], [kind.upper() for kind in TYPES]),
    unit="intensity",
    cell_types={kind.upper(): kind for kind in TYPES},
    protocol="abis",
    target=(1.0, 2.0),
    mrna_factors={"MONOCYTE": 2.0},
    licence="CC0",
)


def test_gives_the_builders_values_for_the_builders_genes():
    data = reference(a=dataset(TRUTH), b=dataset(TRUTH, seed=1, platform=0.5))
    built = build(data, [], ImmunoStatesParameters())
    again = reestimate(data, replace(built, values=built.values**2), DEFAULTS)
    assert again.content_hash == built.content_hash
    assert_frame_equal(again.markers, built.markers)


def test_keeps_names_and_credit_but_nothing_of_the_old_scale():
    old = TEMPLATE.renamed({"G000": "OLD"})
    basis = reestimate(reference(means=dataset(TRUTH, 1, noise=0.05)), old, DEFAULTS, gene_names={"OLD": "G000"})
    assert basis.values.index.equals(old.values.index)
    assert basis.values.columns.equals(old.values.columns)
    assert np.corrcoef(np.log(basis.values).to_numpy().ravel(), np.log(TRUTH[:180]).to_numpy().ravel())[0, 1] > 0.99
    assert (basis.unit, basis.protocol, basis.target, basis.mrna_factors) == ("tpm", "standard", (), {})
    assert (basis.licence, basis.cell_types) == ("CC0", old.cell_types)


def test_a_broad_label_stands_in_and_what_is_missing_is_named():
    held = TRUTH.drop(index="G005", columns=["memory B cell", "neutrophil"]).rename(columns={"naive B cell": "B cell"})
    basis = reestimate(reference(a=dataset(held)), TEMPLATE, DEFAULTS)
    assert list(basis.values) == ["CD4 T CELL", "CD8 T CELL", "GAMMA DELTA T CELL", "B cell", "MONOCYTE"]
    assert "G005" not in basis.values.index
    notes = "\n".join(basis.notes)
    assert "B cell stands for MEMORY B CELL, NAIVE B CELL" in notes
    assert "no samples: NEUTROPHIL" in notes
    assert "not in the pool: G005" in notes


def test_refuses_when_too_little_is_shared():
    with pytest.raises(InputError, match="only 30 of the matrix's 180 genes"):
        reestimate(reference(a=dataset(TRUTH[150:])), TEMPLATE, DEFAULTS)
    with pytest.raises(InputError, match="At least two cell types"):
        reestimate(reference(a=dataset(TRUTH[["monocyte"]])), TEMPLATE, DEFAULTS)
    with pytest.raises(InputError, match="`labels`"):
        reestimate(reference(a=dataset(TRUTH)), replace(TEMPLATE, cell_types={}), DEFAULTS)
