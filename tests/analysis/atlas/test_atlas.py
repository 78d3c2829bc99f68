"""What each analysis finds in simulated cells, and in Linsley's and Ranzani's."""

from dataclasses import replace
from functools import cache
from math import comb

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from atlas_support import FOUR, GENES, TREE, planted, reference, simulated
from cellbasis.analysis.atlas import modules
from cellbasis.analysis.atlas.abundant import find_housekeeping, mrna_composition
from cellbasis.analysis.atlas.compare import compare_pools
from cellbasis.analysis.atlas.differential import against_the_rest, changed_genes, find_markers, passing
from cellbasis.analysis.atlas.enrichment import changed_sets, enrichment, gene_sets
from cellbasis.analysis.atlas.pool import pool_samples
from cellbasis.analysis.atlas.samplemap import sample_map
from cellbasis.analysis.atlas.tree import cell_type_tree
from cellbasis.core.messages import InputError
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.sheets.labels import label_samples
from cellbasis.ingest.sheets.samples import attach_samples
from support import DATA, needs_shared

PLANTED = {name: set(planted(name)) for name in FOUR}


def pool(*datasets):
    return pool_samples(reference(**{f"d{place}": data for place, data in enumerate(datasets)}))


def marked(findings):
    return {name: set(genes) for name, genes in gene_sets(findings.table, "cell_type").items()}


@cache
def real(name):
    folder = DATA / "sorted" / name
    return label_samples(attach_samples(read_expression(folder / "expression.tsv.gz"), folder / "samples.tsv"), TREE)


def test_a_gene_needs_a_count_of_four_in_three_samples_or_in_all_of_a_type():
    data = simulated(replicates=[4, 4, 4, 2], unit="umi")
    values = data.values + 4
    values.iloc[:4] = 3.0
    values.iloc[0, :3] = values.iloc[1, :2] = values.iloc[2, -2:] = 4.0
    assert GENES.difference(pool(replace(data, values=values)).genes).tolist() == ["G001", "G003"]


@pytest.mark.parametrize("scale", ["tpm", "tpm_tmm"])
def test_markers_are_the_planted_genes(scale):
    assert marked(find_markers(pool(simulated()), scale=scale)) == PLANTED


def test_tmm_undoes_a_shift_of_every_gene():
    data = simulated()
    shifted = pool(replace(data, values=data.values * np.where(data.samples["cell_type"] == "monocyte", 8, 1)))
    assert len(marked(find_markers(shifted))["monocyte"]) > 200
    assert marked(find_markers(shifted, scale="tpm_tmm")) == PLANTED


def test_a_subset_is_not_compared_with_the_type_that_holds_it():
    data = pool(simulated((*FOUR, "naive B cell"), replicates=[20, 2, 2, 2, 2], among=FOUR))
    assert marked(find_markers(data)) == PLANTED | {"naive B cell": PLANTED["B cell"]}
    assert marked(find_markers(data.at_level("broad"))) == PLANTED


def test_datasets_with_no_type_in_common_are_linked_by_broad_class():
    subsets = simulated(("naive B cell", "naive CD4 T cell"), among=FOUR, study=2, seed=1)
    both = pool(simulated(study=2), subsets)
    assert marked(find_markers(both))["naive B cell"] == PLANTED["B cell"]
    assert "B cell; naive B cell" in cell_type_tree(both, bootstraps=0).table["members"].tolist()


def test_a_dataset_of_one_new_type_keeps_its_markers_with_a_warning():
    among = (*FOUR, "regulatory T cell")
    found = find_markers(pool(simulated(among=among), simulated(among[4:], among=among, seed=1)))
    assert set(planted(among[4], among)) <= marked(found)[among[4]]
    assert any("reflect the study" in note for note in found.notes)


def test_marker_modules_hold_one_types_markers_each():
    found = modules.marker_modules(pool(simulated(spread=0.5)))
    genes = gene_sets(found.table, "module")
    assert {row.highest_in: set(genes[str(row.module)]) for row in found.tables["modules"].itertuples()} == PLANTED


def test_coexpression_keeps_the_most_variable_genes_past_its_limit(monkeypatch):
    monkeypatch.setattr(modules, "MOST_GENES", 120)
    found = modules.coexpression_modules(pool(simulated(replicates=5)))
    assert set(found.table["gene"]) == set(GENES[:120])
    assert "120 that vary most" in found.notes[0]


def test_housekeeping_genes_are_high_and_mark_nothing():
    data = simulated()
    found, level = set(find_housekeeping(pool(data)).table["gene"]), np.log2(data.values.iloc[120:] + 1).mean(axis=1)
    assert set(level.index[level > 5.1]) <= found <= set(level.index[level > 4.9])


def test_composition_counts_the_fewest_genes_that_reach_the_share():
    data = simulated(FOUR[:2], replicates=1)
    values = pd.DataFrame(1.0, GENES, data.values.columns)
    values.iloc[:2, 1] = 796
    found = mrna_composition(pool(replace(data, values=values))).table.set_index("cell_type")["genes"]
    assert found.to_dict() == {"B cell": 320, "CD4 T cell": 2}


def test_compare_matches_like_with_like_across_platforms():
    first, second = pool(simulated()), pool(simulated(seed=1, unit="intensity"))
    found = compare_pools(first, second, genes=100)
    best = found.table[found.table["best_match"]]
    assert best["cell_type"].tolist() == best["other_cell_type"].tolist()
    varied = first.mean_logs().var(axis=1).nlargest(100).index
    one, other = (own.mean_logs().loc[varied, best["cell_type"].iloc[0]] for own in (first, second))
    assert best["spearman"].iloc[0] == pytest.approx(one.corr(other, "spearman"))
    overlap = found.tables["marker_overlap"]
    assert_allclose(overlap["jaccard"], overlap["cell_type"] == overlap["other_cell_type"])


def test_compare_does_without_replicates():
    found = compare_pools(pool(simulated()), pool(simulated(replicates=1)))
    assert list(found.tables) == ["correlations"]
    assert "Too few replicates" in found.notes[-1]


def test_enrichment_is_the_hypergeometric_tail_within_the_background():
    sets = {"hit": [*GENES[:12], "UNMEASURED"], "miss": GENES[50:70], "tiny": GENES[:2]}
    table = enrichment({"mine": [*GENES[4:24], "UNKNOWN"]}, sets, set(GENES[:100])).table
    p = sum(comb(12, k) * comb(88, 20 - k) for k in range(8, 13)) / comb(100, 20)
    assert table[["set", "list_genes", "set_genes", "overlap"]].to_numpy().tolist() == [["hit", 20, 12, 8]]
    assert_allclose(table[["p", "q", "fold_enrichment"]], [[p, 2 * p, 8 / 2.4]])


@pytest.mark.parametrize("unit", ["tpm", "intensity"])
def test_pairing_finds_changes_that_donors_would_hide(unit):
    data = simulated(("before", "vaccinated"), replicates=5, unit=unit)
    donors = np.tile(np.random.default_rng(0).normal(0, 1.5, (len(GENES), 5)), 2)
    values = data.values * 2**donors
    values.iloc[:30, 5:] *= 3
    data = replace(data, values=values, samples=data.samples.assign(donor=list("abcde") * 2))
    paired, unpaired = (changed_genes(data, "cell_type", paired_by=by).query("q < 0.01") for by in ("donor", None))
    assert set(changed_sets(paired)["up in vaccinated against before"]) >= set(GENES[:30])
    assert len(paired) < 40
    assert len(unpaired) < 5


@pytest.mark.parametrize(
    ("analysis", "data", "message"),
    [
        (find_markers, simulated(replicates=1), "Too few replicates"),
        (modules.marker_modules, simulated(replicates=[3, 3, 3, 1]), "Too few replicates.*monocyte"),
        (modules.marker_modules, simulated(among=["platelet"]), "fewer than one module"),
        (modules.coexpression_modules, simulated(replicates=2), "Too few samples"),
        (find_housekeeping, simulated(FOUR[:1]), "Too few samples"),
        (sample_map, simulated(FOUR[:3], replicates=1), "Too few samples"),
        (cell_type_tree, simulated(FOUR[:2]), "at least three cell types"),
        (mrna_composition, simulated(unit="intensity"), "not shares of mRNA"),
        (find_markers, simulated(["whole blood"]), "no sorted blood cells"),
        (find_markers, simulated(unit=None), "unit of d0"),
    ],
)
def test_refusals_name_the_cause(analysis, data, message):
    with pytest.raises(InputError, match=message):
        analysis(pool(data))


@needs_shared
def test_known_markers_land_in_their_types():
    def strongest(name):
        found = passing(against_the_rest(pool(real(name)), nested=True)[0], 2, 0.05)
        return found.sort_values("log2_fold_change").groupby("gene")["cell_type"].last()

    linsley = strongest("linsley_gse60424")
    assert linsley[["MS4A1", "CD8A", "FCGR3B"]].tolist() == ["B cell", "CD8 T cell", "neutrophil"]
    ranzani = strongest("ranzani_emtab2319")
    assert ranzani["FOXP3"] == "regulatory T cell"
    assert TREE.covers("B cell", ranzani["MS4A1"])
    assert TREE.covers("CD8 T cell", ranzani["CD8A"])


@needs_shared
@pytest.mark.parametrize(
    ("names", "lineages"),
    [
        (["linsley_gse60424"], ["T cell", "myeloid cell"]),
        (["ranzani_emtab2319"], ["B cell"]),
        (["linsley_gse60424", "ranzani_emtab2319"], ["B cell", "myeloid cell"]),
    ],
)
def test_the_tree_separates_the_lineages(names, lineages):
    branches = cell_type_tree(pool(*map(real, names)), bootstraps=3).table
    leaves = set(branches["cell_type"].dropna())
    sure = [set(members.split("; ")) for members in branches.loc[branches["support"] == 1, "members"]]
    for lineage in lineages:
        own = {name for name in leaves if TREE.covers(lineage, name)}
        assert own in sure or leaves - own in sure
