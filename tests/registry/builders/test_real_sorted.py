"""The builders and extension on real sorted cells."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cellbasis
from cellbasis.core.basis import Basis
from cellbasis.core.biology import HUMAN
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Reference
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.sheets.labels import label_samples, match_columns
from cellbasis.ingest.sheets.samples import attach_samples
from cellbasis.registry.builders.immunostates.builder import ImmunoStatesParameters, build
from cellbasis.registry.builders.weighted import builder as weighted
from cellbasis.registry.builders.weighted.builder import extend
from cellbasis.registry.builders.weighted.parameters import ExtendParameters
from cellbasis.registry.builders.weighted.summaries import Summaries
from support import DATA, needs_shared

pytestmark = needs_shared
TREE = CellTypeTree.builtin()


@pytest.fixture(scope="module")
def datasets():
    def read(folder):
        expression = read_expression(folder / "expression.tsv.gz", ReadOptions(unit="counts"))
        return label_samples(attach_samples(expression, folder / "samples.tsv"), TREE)

    return {name: read(DATA / "sorted" / name) for name in ("linsley_gse60424", "corces_gse74246")}


def test_a_built_matrix_tracks_measured_counts_in_whole_blood(datasets):
    basis = build(Reference(datasets, TREE), [], ImmunoStatesParameters())
    folder = DATA / "cohorts" / "newman_gse127813"
    estimates = cellbasis.deconvolve(folder / "expression.tsv.gz", basis, unit="tpm", permutations=0)
    measured = pd.read_csv(folder / "measured.tsv", sep="\t", index_col=0)
    measured = measured.rename(columns=match_columns(measured.columns, TREE))
    for kind in ("B cell", "CD4 T cell", "CD8 T cell", "NK cell", "monocyte", "neutrophil"):
        assert estimates[kind].corr(measured[kind]) > 0.65, kind


def test_of_two_studies_the_one_whose_sorts_differ_by_batch_counts_for_little(datasets):
    sound = datasets["linsley_gse60424"]
    kinds, labels = pd.factorize(sound.samples["cell_type"])
    batches = np.random.default_rng(0).lognormal(0, 0.3, (len(sound.values), len(labels)))  # simulated
    spoilt = replace(sound, values=sound.values * batches[:, kinds])
    reference = Reference({"large": spoilt, "small": datasets["corces_gse74246"]}, TREE)
    weights = (
        weighted.build_summarised(Summaries.of(reference), [], weighted.WeightedParameters())
        .evidence["influence"]
        .set_index("dataset")
    )
    assert weights.loc["large", "weight"] < 0.2 and weights.loc["small", "weight"] > 0.6


def test_a_study_that_holds_one_sort_under_two_labels_still_gives_the_type_that_only_it_has(datasets):
    sound = datasets["linsley_gse60424"]
    cd4, cd8 = (sound.samples["cell_type"].eq(name).to_numpy() for name in ("CD4 T cell", "CD8 T cell"))
    values = sound.values.copy()
    values.loc[:, cd8] = values.loc[:, cd4].to_numpy()
    reference = Reference(datasets | {"linsley_gse60424": replace(sound, values=values)}, TREE)
    basis = weighted.build_summarised(Summaries.of(reference), [], weighted.WeightedParameters())
    markers = basis.markers.groupby("cell_type")["gene"]
    assert 0.01 < basis.evidence["influence"].set_index("dataset").loc["linsley_gse60424", "weight"] < 0.1
    assert {"CD8A", "CD8B"} & set(markers.get_group("CD8 T cell"))
    assert {"FCGR3B", "CXCR1", "CXCR2", "ALPL"} & set(markers.get_group("neutrophil"))


def test_sequenced_neutrophils_restore_the_column_taken_from_an_array_matrix(datasets):
    published = pd.read_csv(DATA / "signatures" / "immunostates.tsv", sep="\t", index_col=0)
    rest = published.drop(columns="neutrophil")
    child = extend(
        Basis(rest, "intensity", match_columns(rest.columns, TREE)),
        Summaries.of(Reference({"linsley": datasets["linsley_gse60424"]}, TREE)),
        [],
        ExtendParameters(),
        gene_names=HUMAN.genes.current_names(rest.index),
    )
    likeness = published.corrwith(child.values["neutrophil"], method="spearman")
    assert likeness.idxmax() == "neutrophil"
    assert likeness.max() > 0.7


def test_values_that_nobody_measured_do_not_look_like_markers(datasets):
    published = pd.read_csv(DATA / "signatures" / "immunostates.tsv", sep="\t", index_col=0)
    child = extend(
        Basis(published, "intensity", match_columns(published.columns, TREE)),
        Summaries.of(Reference({"linsley": datasets["linsley_gse60424"]}, TREE)),
        [],
        ExtendParameters(),
        gene_names=TREE.species.genes.current_names(published.index),
    )
    gained = child.values.drop(published.index)
    assert not gained.idxmax(axis=1).isin(["plasma_cell", "macrophage_m1", "gamma_delta_T_cell"]).any()
    of_b_cells = gained.loc[["CD22", "FCER2", "BANK1"]]
    assert (of_b_cells["plasma_cell"] < 0.6 * of_b_cells["naive_B_cell"]).all()
