"""The built-in matrix `tissue`, on real samples whose answer is obvious. benchmarks/tissue.py measures its accuracy."""

import json
import runpy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import cellbasis
from cellbasis.analysis.calibration.scaling import scaled
from cellbasis.core.expression import Reference
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted.summaries import Summaries
from cellbasis.registry.versions.supplied import built_in
from support import DATA, ROOT, needs_shared

TISSUE = built_in("tissue")
NOT_IMMUNE = ["fibroblast", "endothelial cell", "other cell"]
SHARES = pd.Series(np.arange(1, 17) / 136, TISSUE.values.columns)
MIXTURE = (TISSUE.values @ SHARES).to_frame("mixture")


@cache
def estimated(folder):
    return cellbasis.estimate(DATA / folder / "expression.tsv.gz", "tissue", permutations=0)


def immune_share(folder):
    return estimated(folder).proportions.drop(columns=NOT_IMMUNE).sum(axis=1)


def test_a_mixture_of_its_own_columns_is_recovered_at_any_level_and_within_its_intervals():
    result = cellbasis.estimate(MIXTURE, "tissue", unit="tpm", permutations=0)
    assert (result.proportions.iloc[0] - SHARES).abs().max() < 0.02
    intervals = result.intervals.set_index("cell_type")
    assert SHARES.between(intervals["low"], intervals["high"]).all()
    lineages = cellbasis.estimate(MIXTURE, "tissue", unit="tpm", permutations=0, level="lineage").proportions
    pd.testing.assert_frame_equal(lineages[NOT_IMMUNE], result.proportions[NOT_IMMUNE])
    immune = cellbasis.estimate(MIXTURE, "tissue", unit="tpm", permutations=0, immune_only=True).proportions
    expected = result.proportions.drop(columns=NOT_IMMUNE)
    pd.testing.assert_frame_equal(immune, expected / expected.sum(axis=None))


def test_cells_in_one_state_count_as_their_type():
    germinal_centre = TISSUE.values["B cell"] * TISSUE.layers[layers.STATES]["B cell: germinal centre B cell"]
    sample = (0.6 * germinal_centre + 0.4 * TISSUE.values["other cell"]).to_frame("follicle")
    stateless = replace(TISSUE, layers={name: layer for name, layer in TISSUE.layers.items() if name != layers.STATES})
    with_states, without = (
        cellbasis.deconvolve(sample, basis, unit="tpm", permutations=0)["B cell"].item()
        for basis in (TISSUE, stateless)
    )
    assert abs(with_states - 0.6) < min(0.01, abs(without - 0.6) / 3)


def test_a_store_records_replays_and_extends_it(tmp_path):
    store = cellbasis.Store.init(tmp_path / "lab.duckdb")
    run = store.deconvolve(MIXTURE, "tissue", unit="tpm", permutations=0)
    assert store.runs.replay(run.attrs["run_id"]).identical
    cells = TISSUE.values[["B cell", "macrophage", "fibroblast"]]
    sheet = pd.DataFrame({"sample": cells.columns, "cell_type": cells.columns})
    store.dataset.add(cells, name="own", samples=sheet, unit="tpm")
    store.basis.extend("tissue")
    child = store.basis.load("tissue@2").basis
    assert child.layers.keys() == TISSUE.layers.keys()
    again = cellbasis.deconvolve(MIXTURE, child, unit="tpm", permutations=0)
    assert (again[SHARES.index].iloc[0] - SHARES).abs().max() < 0.03


@pytest.mark.parametrize("known", [["Tumour purity"], ["Leukocytes"], ["CD8"], ["Tumour purity", "Leukocytes", "CD8"]])
def test_it_is_calibrated_by_what_a_pathologist_has(known):
    generator = np.random.default_rng(0)
    cells = pd.DataFrame(generator.dirichlet([3] * 13 + [15, 8, 90], 12), columns=SHARES.index).add_prefix("t", axis=0)
    sizes = pd.Series({"other cell": 2.5, "CD8 T cell": 0.8}).reindex(SHARES.index, fill_value=1.0)
    table = TISSUE.values @ (cells * sizes).T
    columns = {"Tumour purity": ["other cell"], "Leukocytes": SHARES.index.drop(NOT_IMMUNE), "CD8": ["CD8 T cell"]}

    def measure(shares):
        return pd.DataFrame({name: shares[columns[name]].sum(axis=1) for name in known})

    child = cellbasis.calibrate("tissue", table, measured=measure(cells).reset_index(names="sample"), unit="tpm").basis
    before, after = (
        (measure(cellbasis.deconvolve(table, basis, unit="tpm", permutations=0)) - measure(cells)).abs().mean()
        for basis in (TISSUE, child)
    )
    assert (after < before / 3).all()


def test_scaling_other_cells_keeps_their_genes_as_distrusted_as_they_were():
    larger = scaled(TISSUE, pd.Series({"other cell": 3.0}).reindex(SHARES.index, fill_value=1.0))
    pd.testing.assert_series_equal(larger.layers[layers.UNKNOWN]["excess"], 3 * TISSUE.layers[layers.UNKNOWN]["excess"])


@needs_shared
def test_lymphoid_organs_are_mostly_immune_and_the_others_are_not():
    immune = immune_share("cohorts/tissue_hpa")
    assert immune[["Spleen", "Tonsil", "Lymph.Node"]].min() > 0.75
    assert immune.drop(["Spleen", "Tonsil", "Lymph.Node", "Appendix", "Bone.Marrow"]).max() < 0.55
    assert immune[["Cerebral.Cortex", "Testis", "Thyroid.Gland"]].max() < 0.2
    assert not any(estimated("cohorts/tissue_hpa").fit["fit_flags"])


@needs_shared
def test_measured_tumours_have_their_leukocytes_and_purity_and_no_type_is_at_zero():
    """These tumours taught the mRNA per cell, so this guards the shipped file. The benchmark leaves them out."""
    result = estimated("tumours/tcga_coadread")
    measured = pd.read_csv(DATA / "tumours/tcga_coadread/measured.tsv", sep="\t", index_col=0)
    found = pd.DataFrame(
        {"leukocytes": immune_share("tumours/tcga_coadread"), "purity": result.proportions["other cell"]}
    )
    assert (found.corrwith(measured) > [0.8, 0.75]).all()
    assert (((found - measured) ** 2).mean() ** 0.5 < [0.08, 0.13]).all()
    assert result.proportions.min(axis=None) > 1e-5
    below = result.fit["fit_unmeasured"].str.get_dummies(";").mean().reindex(SHARES.index, fill_value=0)
    assert below["eosinophil"] > 0.5 and below[["macrophage", "fibroblast", "other cell"]].max() < 0.1


@needs_shared
def test_eosinophils_follow_those_counted_in_lavage():
    counted = pd.read_csv(DATA / "tumours/bal_asthma/measured.tsv", sep="\t", index_col=0)["EOS.pct"]
    assert estimated("tumours/bal_asthma").proportions["eosinophil"].corr(counted) > 0.9


def test_a_type_below_detection_is_tested_only_against_a_group_that_has_it():
    generator = np.random.default_rng(0)
    cells = pd.DataFrame(generator.dirichlet([3] * 13 + [15, 8, 90], 20), columns=SHARES.index).add_prefix("t", axis=0)
    sheet = pd.DataFrame({"sample": cells.index, "group": ["cold"] * 10 + ["hot"] * 10})
    cells["eosinophil"], cells["mast cell"] = 0.0, [0.0] * 10 + [0.04] * 10
    table = TISSUE.values @ cells.T * generator.lognormal(0, 0.5, (len(TISSUE.values), 20))
    found = cellbasis.deconvolve(table, "tissue", unit="tpm", permutations=0)
    assert found["eosinophil"].between(1e-5, 0.01).all()
    p = cellbasis.compare(found, "group", samples=sheet).set_index("cell_type")["p"]
    assert np.isnan(p["eosinophil"]) and p["mast cell"] < 0.001


@needs_shared
def test_granulomas_have_more_macrophages_than_normal_skin_on_arrays():
    macrophages = estimated("cohorts/tissue_skin_diseases").proportions["macrophage"]
    assert macrophages[["LL", "SAR"]].min() > 0.1 > 0.02 > macrophages["NS"]


@needs_shared
def test_blood_is_immune():
    assert immune_share("cohorts/newman_gse65133").min() > 0.9


@needs_shared
def test_cultured_cells_that_it_never_saw_are_not_immune():
    table = pd.read_csv(DATA / "more/sorted/means_bluecode/expression.tsv.gz", sep="\t", index_col=0)
    unseen = table.filter(regex="Smooth|Osteoblast|MSC|Myo|Chondrocyte")
    shares = cellbasis.deconvolve(unseen, "tissue", unit="tpm", log="none", permutations=0)
    assert shares[NOT_IMMUNE].sum(axis=1).min() > 0.97


@needs_shared
def test_its_recipe_makes_it_and_its_notice_credits_every_source(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/tissue")
    script = runpy.run_path(str(ROOT / "scripts/tissue/rebuild.py"))
    summaries = Summaries.of(Reference(script["read_datasets"](DATA), script["TREE"]))
    untaught = script["build_matrix"](summaries)
    rebuilt = script["for_shipping"](
        scaled(untaught, pd.Series(TISSUE.mrna_factors) / pd.Series(untaught.mrna_factors))
    )
    shared = TISSUE.values.index.intersection(rebuilt.values.index)
    assert len(shared) > 0.99 * len(TISSUE.values), "run scripts/tissue/rebuild.py"
    pd.testing.assert_frame_equal(rebuilt.values.loc[shared], TISSUE.values.loc[shared], rtol=0.03, atol=0.01)
    notice = (ROOT / "registry/versions/data/tissue_NOTICE.md").read_text(encoding="utf-8")
    for entry in script["RECIPE"]["datasets"].values():
        about = json.loads((DATA / entry["folder"] / "about.json").read_text(encoding="utf-8"))
        credit = about.get("citation") or about["accession"]
        assert credit.split()[0].strip(",").replace("Uhlen", "Uhlén") in notice
