"""The shipped matrix on real samples. The benchmark cohorts shaped it, so these only guard against decay."""

import importlib
import json
import runpy
import tomllib

import pandas as pd
import pytest

from cellbasis.api.inputs import as_basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.reliability import cautions_in
from cellbasis.core.results import Settings
from cellbasis.deconv.resolution import resolution_of
from cellbasis.deconv.runner import run
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression
from support import DATA, ROOT, SHARED, needs_shared

BLOOD = as_basis("blood", None).basis
TREE = CellTypeTree.builtin()
RECIPE = tomllib.loads((ROOT / "scripts/blood/recipe.toml").read_text(encoding="utf-8"))


def deconvolved(cohort, unit, log, **settings):
    expression = read_expression(DATA / "cohorts" / cohort / "expression.tsv.gz", ReadOptions(unit=unit, log=log))
    return run(expression, BLOOD, Settings(permutations=0, **settings))


def test_it_has_the_recipes_types_and_well_known_markers():
    assert list(BLOOD.values.columns) == RECIPE["cell_types"]
    marked = BLOOD.markers.groupby("cell_type")["gene"].agg(set)
    known = {"FOXP3": "regulatory T cell", "SLC4A10": "MAIT cell", "MS4A2": "basophil", "SIGLEC8": "eosinophil"}
    assert all(gene in marked[name] for gene, name in known.items())
    assert {"FCGR3A", "CCL5", "FCER1A", "CLC", "JCHAIN", "TRDC"} <= set(BLOOD.values.index)
    # This gene of neutrophils is dead in both studies of γδ T cells, which says nothing of those cells.
    assert "CMTM2" not in marked["gamma delta T cell"]
    assert "MMP8" in marked["immature neutrophil"] - marked["eosinophil"]


def test_it_says_which_types_do_not_follow_cytometry():
    table = resolution_of(BLOOD).set_index("cell_type")
    assert set(cautions_in(table.reset_index())) == {"regulatory T cell", "plasmablast"}
    assert set(table.index[table["cohorts"] == 0]) == {"immature neutrophil", "eosinophil"}
    assert set(table.index[table["studies_left_out"] == 0]) == {"immature neutrophil", "eosinophil"}


@needs_shared
def test_the_recipe_makes_the_shipped_matrix(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/blood")
    from matrix import build_matrix
    from sources import sorted_datasets

    rebuilt = build_matrix(sorted_datasets(DATA)).values
    # Rounding differs between processors, and may swap a marker at the end of a list.
    shared = rebuilt.index.intersection(BLOOD.values.index)
    assert len(shared) > 0.99 * max(len(rebuilt), len(BLOOD.values))
    pd.testing.assert_frame_equal(rebuilt.loc[shared], BLOOD.values.loc[shared], rtol=0.02, atol=0.05)


@needs_shared
def test_the_notice_credits_every_dataset():
    notice = (ROOT / "registry/versions/data/NOTICE.md").read_text(encoding="utf-8")
    for name in RECIPE["datasets"]:
        about = json.loads(next(DATA.glob(f"**/sorted/{name}/about.json")).read_text(encoding="utf-8"))
        source = about.get("source") or about["sources"]
        source = source[0] if isinstance(source, list) else source
        repository = source.split()[0] if isinstance(source, str) else source["repo"]
        assert repository.removeprefix("github.com/") in notice


@needs_shared
@pytest.mark.parametrize(
    ("cohort", "unit", "most_rmse"),
    [("finotello_gse107572", "tpm", 0.05), ("newman_gse127813", "tpm", 0.04), ("newman_gse65133", "intensity", 0.08)],
)
def test_estimates_and_intervals_agree_with_cytometry(cohort, unit, most_rmse):
    class_of = runpy.run_path(str(SHARED / "tools/score.py"))["class_of"]
    groups = {column: class_of(column) for column in BLOOD.values.columns}
    result = deconvolved(cohort, unit, "none", groups=groups)
    classes = json.loads((DATA / "cohorts" / cohort / "about.json").read_text(encoding="utf-8"))["scoring"]["classes"]
    table = pd.read_csv(DATA / "cohorts" / cohort / "measured.tsv", sep="\t", index_col=0)
    measured = pd.DataFrame({name: table[own].sum(axis=1) for name, own in classes.items()})
    assert result.proportions.corrwith(measured).mean() > 0.77
    assert ((result.proportions - measured) ** 2).mean().mean() ** 0.5 < most_rmse
    intervals = result.intervals.set_index(["sample", "cell_type"]).loc[measured.stack().index]
    assert measured.stack().between(intervals["low"], intervals["high"]).mean() >= 0.8
    assert not any(result.fit["fit_flags"])


@needs_shared
@pytest.mark.parametrize(("cohort", "low", "high"), [("blood_gse30550", 0.45, 0.75), ("pbmc_gse59635", 0, 0.05)])
def test_unscored_blood_is_plausible_and_not_flagged(cohort, low, high):
    result = deconvolved(cohort, "intensity", "2")
    assert low < result.proportions["neutrophil"].mean() < high
    assert set(result.fit["fit_flags"]) <= {"", "few_genes"}


@needs_shared
def test_sepsis_shows_as_immature_neutrophils_and_not_as_eosinophils():
    groups = pd.read_csv(DATA / "cohorts/blood_gse13015/samples.tsv", sep="\t", index_col=0)["Group_test"]
    means = deconvolved("blood_gse13015", "intensity", "none").proportions.groupby(groups).mean()
    assert means.loc["Sepsis", "immature neutrophil"] > max(0.01, 3 * means.loc["Control", "immature neutrophil"])
    assert means.loc["Sepsis", "eosinophil"] < means.loc["Control", "eosinophil"]


@needs_shared
def test_solid_tissues_are_flagged():
    flags = deconvolved("tissue_hpa", "tpm", "none").fit["fit_flags"]
    lymphoid = ["Appendix", "Bone.Marrow", "Lymph.Node", "Spleen", "Tonsil"]
    assert flags.drop(lymphoid).str.contains("not_blood").all()


@needs_shared
def test_one_sound_dataset_improves_immunostates(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/blood")
    sources, tables, updating = map(importlib.import_module, ("sources", "tables", "updating"))
    name, benchmarks = updating.LINSLEY, sources.read_benchmarks(DATA)
    sorts = sources.summarise(sources.read_sorted(DATA / "sorted" / name, sources.RECIPE["datasets"][name]))
    child = updating.extended(sources.read_published(DATA, "immunoStates"), {name: sorts})
    r, rmse = tables.scores(dict.fromkeys(benchmarks, child), benchmarks).loc["mean"]
    assert r > 0.80 and rmse < 6.5
