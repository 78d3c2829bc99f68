from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import InputError
from cellbasis.registry.builders.immunostates.builder import ImmunoStatesParameters, build, lineage_of, prefix_aurocs
from simulated_sorted import GENES, LINEAGES, PLANTED, TYPES, dataset, reference, shuffled, true_profiles

TRUTH = true_profiles()[TYPES]
DEFAULTS = ImmunoStatesParameters()


def studies(profiles=TRUTH, noise=0.3):
    """Three platforms, each with its own gene effects and scale, and none with every type."""
    return {
        "a": dataset(profiles[TYPES[:5]], seed=1, platform=0.6, noise=noise),
        "b": dataset(profiles[TYPES[2:]] * 30, 5, seed=2, platform=0.6, noise=noise, background=200, unit="intensity"),
        "c": dataset(profiles[TYPES[:2] + TYPES[4:]], 3, seed=3, platform=0.6, noise=noise),
    }


def notes_of(basis):
    return "\n".join(basis.notes)


def direct_build(datasets, most):
    """The paper's steps one by one, on one table, sharing no code with the builder."""

    def normalised(table):
        quantiles = np.sort(table.to_numpy(), axis=0).mean(axis=1)
        return table.rank().map(lambda rank: quantiles[int(rank) - 1])

    pool = normalised(pd.concat([normalised(data.values) for data in datasets.values()], axis=1, ignore_index=True))
    kinds = np.concatenate([data.samples["cell_type"] for data in datasets.values()])
    logs = np.log2(pool + 1)

    def search(table, labels):
        effects = {}
        for label in set(labels):
            cases, controls = table.loc[:, labels == label], table.loc[:, labels != label]
            n1, n0 = cases.shape[1], controls.shape[1]
            spread = np.sqrt(((n1 - 1) * cases.var(axis=1) + (n0 - 1) * controls.var(axis=1)) / (n1 + n0 - 2))
            gap = cases.mean(axis=1) - controls.mean(axis=1)
            effects[label] = (1 - 3 / (4 * (n1 + n0) - 9)) * gap / spread.clip(lower=0.1)
        for label in effects:
            delta = pd.concat([effects[label] - effects[j] for j in effects if j != label], axis=1).min(axis=1)
            ranked = sorted(delta.index[delta > 0], key=lambda gene: (-delta[gene], gene))[:most]
            areas = {n: roc_auc_score(labels == label, table.loc[ranked[:n]].mean()) for n in range(5, len(ranked) + 1)}
            size = min(n for n, area in areas.items() if area >= max(areas.values()) - 0.005)
            yield label, (ranked[:size], delta[ranked[:size]].tolist(), areas[size])

    found = {}
    for members in LINEAGES.values():
        if len(members) > 1:
            inside = np.isin(kinds, members)
            found |= search(logs.loc[:, inside], kinds[inside])
    lineages = np.array([next(name for name in LINEAGES if kind in LINEAGES[name]) for kind in kinds])
    found |= dict(search(logs.drop(index=[gene for genes, *_ in found.values() for gene in genes]), lineages))
    genes = sorted({gene for genes, *_ in found.values() for gene in genes})
    return pool.loc[genes].T.groupby(kinds).mean().T, found


def test_agrees_with_a_direct_implementation():
    # Weak markers, so that the search has to go past the smallest size.
    datasets = studies(true_profiles(effect=0.5)[TYPES], noise=1.2)
    values, found = direct_build(datasets, most=25)
    basis = build(reference(**datasets), [], ImmunoStatesParameters(max_markers=25))
    assert_frame_equal(basis.values, values, check_names=False, rtol=1e-9)
    assert len({len(genes) for genes, *_ in found.values()}) > 2
    for group, rows in basis.markers.drop_duplicates(["group", "gene"]).groupby("group"):
        genes, effects, area = found.pop(group)
        assert rows["gene"].tolist() == genes
        assert rows["effect_size"].tolist() == pytest.approx(effects)
        assert rows["auroc"].iloc[-1] == pytest.approx(area)
    assert not found


def test_recovers_planted_markers_despite_platform_effects():
    basis = build(reference(**studies()), [], DEFAULTS)
    assert set(basis.markers["group"]) == set(PLANTED) - {"regulatory T cell"}
    for group, rows in basis.markers.groupby("group"):
        assert rows["gene"].nunique() >= 5
        assert set(rows["gene"]) <= set(PLANTED[group])
        assert set(rows["cell_type"]) == set(LINEAGES.get(group, [group]))
        assert set(rows["stage"]) == {"lineage" if group in LINEAGES else "cell type"}
    assert "Arrays and sequencing were pooled" in notes_of(basis)
    assert Basis.from_document(basis.to_document()).content_hash == basis.content_hash


def test_order_of_datasets_samples_and_genes_changes_nothing():
    datasets = studies()
    datasets["a"] = replace(datasets["a"], values=datasets["a"].values.round(-1))
    datasets["few"] = dataset(TRUTH[::3], seed=4)
    one, other = (build(each, [], DEFAULTS) for each in (reference(**datasets), shuffled(reference(**datasets))))
    assert one.to_document() == other.to_document()


def test_tied_genes_are_ranked_by_name():
    data = dataset(TRUTH)
    best = build(reference(a=data), [], DEFAULTS).markers["gene"][0]
    twinned = replace(data, values=pd.concat([data.values, data.values.loc[[best]].set_axis(["A_TWIN"])]))
    genes = build(reference(a=twinned), [], DEFAULTS).markers["gene"].tolist()
    assert genes[genes.index("A_TWIN") + 1] == best


def test_a_globin_is_never_a_marker():
    best = build(reference(a=dataset(TRUTH)), [], DEFAULTS).markers["gene"][0]
    assert "HBB" not in build(reference(a=dataset(TRUTH.rename(index={best: "HBB"}))), [], DEFAULTS).values.index


def test_counts_become_tpm_first():
    data = dataset(TRUTH)
    lengths = pd.Series(np.random.default_rng(5).uniform(500, 8000, len(GENES)), GENES)
    counts = replace(data, values=data.values.mul(lengths, axis=0), unit="counts", lengths=lengths)
    tpm = replace(data, values=data.values / data.values.sum() * 1e6)
    assert_frame_equal(build(reference(a=counts), [], DEFAULTS).values, build(reference(a=tpm), [], DEFAULTS).values)


@pytest.mark.parametrize(
    ("cell_type", "lineage"),
    [
        ("plasmacytoid dendritic cell", "plasmacytoid dendritic cell"),
        ("myeloid dendritic cell", "myeloid dendritic cell"),
        ("mast cell", "granulocyte"),
        ("plasma cell", "B cell"),
        ("M1 macrophage", "macrophage"),
        ("naive T cell", "T cell"),
    ],
)
def test_lineages_are_the_papers(cell_type, lineage):
    assert lineage_of(cell_type, CellTypeTree.builtin()) == lineage


def test_a_dataset_of_few_well_expressed_genes_neither_shrinks_the_pool_nor_distorts_it():
    full = dataset(TRUTH, 6, noise=0.1)
    highest = TRUTH.loc[TRUTH.mean(axis=1).nlargest(150).index]
    wide = ImmunoStatesParameters(min_markers=20)
    before = build(reference(full=full), [], wide)
    after = build(reference(full=full, few=dataset(highest * 50, 20, seed=1, noise=0.1)), [], wide)
    assert "holds 600 of 600 genes" in notes_of(after)
    assert "few (150 genes)" in notes_of(after)
    assert set(after.values.index) == set(before.values.index)
    assert np.abs(np.log2(after.values / before.values)).to_numpy().max() < 0.4


def test_a_type_that_only_a_narrow_dataset_holds_is_added_only_by_name():
    data = reference(full=dataset(TRUTH.drop(columns="neutrophil")), few=dataset(TRUTH[:250], seed=1))
    basis = build(data, [], DEFAULTS)
    assert "neutrophil" not in basis.values
    assert "would shrink the gene pool: neutrophil (4 samples)" in notes_of(basis)
    named = build(data, TYPES, DEFAULTS)
    assert "The gene pool shrank, because only datasets with few genes hold neutrophil" in notes_of(named)
    assert "holds 250 of 600" in notes_of(named)


def test_gaps_are_not_zeros_and_coverage_decides_which_genes_stay():
    data = dataset(TRUTH, 10, noise=0.1)
    wide = ImmunoStatesParameters(min_markers=20)
    gene, gapped = PLANTED["monocyte"][0], data.values.copy()
    gapped.loc[gene, data.samples.index[data.samples["cell_type"] == "monocyte"][:4]] = np.nan
    whole, holed = (build(reference(a=each), [], wide).values for each in (data, replace(data, values=gapped)))
    assert holed.loc[gene, "monocyte"] == pytest.approx(whole.loc[gene, "monocyte"], rel=0.1)
    strict = build(reference(a=replace(data, values=gapped)), [], replace(wide, coverage=0.7))
    assert gene not in strict.values.index
    assert "599 of 600" in notes_of(strict)


def test_auroc_counts_ties_as_half_and_skips_samples_with_no_gene():
    values = np.array([[2, 1, np.nan, 1, 0], [2, 1, -9, 1, 0]])
    assert prefix_aurocs(values, np.array([1, 1, 1, 0, 0], bool)) == pytest.approx([3.5 / 4, 3.5 / 6])


def test_too_few_replicates_are_left_out_or_refused():
    means = dataset(TRUTH, 1, seed=1)
    data = reference(a=dataset(TRUTH.drop(columns="neutrophil")), means=means)
    assert "fewer than 3 samples (min_samples): neutrophil (1 sample)" in notes_of(build(data, [], DEFAULTS))
    with pytest.raises(InputError, match=r"Too few replicates of neutrophil \(1 sample\)"):
        build(data, ["neutrophil", "monocyte"], DEFAULTS)
    with pytest.raises(InputError, match=r"At least two cell types.*fewer than 3 samples"):
        build(reference(means=means), [], DEFAULTS)


def test_one_stray_subset_does_not_displace_its_broad_type():
    broad = TRUTH[["CD8 T cell", "monocyte"]].rename(columns={"CD8 T cell": "T cell"})
    basis = build(reference(a=dataset(broad), b=dataset(TRUTH[["CD4 T cell"]], 1)), [], DEFAULTS)
    assert list(basis.values) == ["T cell", "monocyte"]


def test_mixtures_and_blank_samples_take_no_part():
    data = dataset(TRUTH)
    odd = dataset(TRUTH[["monocyte", "neutrophil"]].rename(columns={"monocyte": "whole blood"}), 1)
    basis = build(reference(a=data, odd=replace(odd, values=odd.values.assign(s1=0.0))), [], DEFAULTS)
    assert_frame_equal(basis.values, build(reference(a=data), [], DEFAULTS).values)
    assert "whole blood (1 sample)" in notes_of(basis)
    assert "empty or constant: s1 of odd" in notes_of(basis)


def test_a_type_confounded_with_its_study_is_named():
    data = reference(a=dataset(TRUTH.drop(columns="neutrophil")), b=dataset(TRUTH[["neutrophil"]]))
    assert "No dataset holds neutrophil beside another" in notes_of(build(data, [], DEFAULTS))


def test_refuses_datasets_that_share_no_genes_and_types_that_do_not_differ():
    apart = reference(a=dataset(TRUTH[["monocyte"]][:300]), b=dataset(TRUTH[["neutrophil"]][300:]))
    with pytest.raises(InputError, match="Only 0 genes"):
        build(apart, [], DEFAULTS)
    with pytest.raises(InputError, match="No gene is higher"):
        build(reference(a=dataset(true_profiles(effect=0)[TYPES], noise=0)), [], DEFAULTS)


@pytest.mark.parametrize(
    "bad", [{"coverage": 0}, {"coverage": 80}, {"min_samples": 1}, {"max_markers": 4}, {"auroc_tolerance": -1}]
)
def test_refuses_impossible_parameters(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        ImmunoStatesParameters(**bad)
