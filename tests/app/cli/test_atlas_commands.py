"""The atlas's commands and report, on a store of simulated cells."""

import io
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from atlas_support import FOUR, planted, simulated
from cellbasis import atlas
from cellbasis.core.biology import HUMAN
from cellbasis.report.figures import figures

SYMBOLS = dict(zip(simulated().values.index, HUMAN.genes.lengths.index[::20], strict=False))


def named(data):
    return data.values.rename(index=SYMBOLS)


def own(cell_type):
    return [SYMBOLS[gene] for gene in planted(cell_type)]


def add(store, name, data):
    store.dataset.add(named(data), name, samples=data.samples.reset_index(), unit="tpm", log="none")


def table(printed):
    return pd.read_csv(io.StringIO(printed.out), sep="\t")


@pytest.fixture
def store(empty_store):
    add(empty_store, "cells", simulated(spread=0.4))
    Path("sets.gmt").write_text("".join(f"{name} $genes$\t\t" + "\t".join(own(name)) + "\n" for name in FOUR))
    return empty_store


def test_markers_have_the_promised_columns(store, cli):
    cli("atlas", "markers", "--dataset", "cells", "-o", "markers.tsv", "--plot", "markers.png")
    found = pd.read_csv("markers.tsv", sep="\t")
    assert list(found) == ["gene", "cell_type", "log2_fold_change", "q"]
    assert set(found.loc[found["cell_type"] == "NK cell", "gene"]) == set(own("NK cell"))
    assert Path("markers.png").read_bytes().startswith(b"\x89PNG")
    chosen = table(cli("atlas", "markers", "--cell-type", "B cells", "--cell-type", "T cells", "--level", "lineage"))
    assert set(chosen["cell_type"]) == {"B cell", "T cell"}


@pytest.mark.parametrize(
    ("command", "main", "column", "distinct"),
    [
        (["modules", "--min-size", 15], "modules", "highest_in", 4),
        (["coexpression", "--power", 2], "genes", "gene", 400),
        (["housekeeping", "--min-mean", 99], "housekeeping", "gene", 0),
        (["composition"], "composition", "cell_type", 4),
        (["map"], "samples", "tsne1", 16),
    ],
)
def test_commands_print_json(store, cli, command, main, column, distinct):
    found = json.loads(cli("atlas", *command, "--json").out)
    assert len({row[column] for row in found[main]}) == distinct


def test_the_tree_is_exported_as_newick(store, cli):
    cli("atlas", "tree", "--root", "monocytes", "--bootstraps", 5, "-o", "tree.nwk")
    text = Path("tree.nwk").read_text()
    assert text.startswith("('monocyte':")
    assert sorted(re.findall("'(.*?)'", text)) == sorted(FOUR)


def test_compare_takes_two_datasets(store, cli):
    assert "Name two datasets" in cli("atlas", "compare", code=2).err
    add(store, "other", simulated(seed=1))
    best = table(cli("atlas", "compare", "--dataset", "other", "--dataset", "cells")).query("best_match")
    assert (best["cell_type"] == best["other_cell_type"]).all()
    assert set(best["dataset"]) == {"other"}


def test_modules_and_lists_against_a_gmt_file(store, cli):
    found = table(cli("atlas", "enrich", "--gmt", "sets.gmt", "--sets", "markers"))
    assert found["set"].tolist() == [f"{name} $genes$" for name in found["list"]]
    assert len(found) == 4
    store.path.unlink()
    Path("mine.txt").write_text("\n".join(own("B cell")[:10]))
    assert table(cli("atlas", "enrich", "--gmt", "sets.gmt", "--genes", "mine.txt"))["overlap"].tolist() == [10]
    assert (
        "also an input"
        in cli("atlas", "enrich", "--gmt", "sets.gmt", "--genes", "mine.txt", "-o", "mine.txt", code=2).err
    )


def test_a_cohorts_changed_genes_against_the_modules(store):
    bulk = simulated(("day 0", "day 7"), among=FOUR, seed=5)

    def enrich(data):
        return atlas.enrich(
            store, cohort=named(data), samples=data.samples.reset_index(), group="cell_type", unit="tpm"
        )

    assert enrich(bulk).table.empty
    unknown = pd.DataFrame(
        [np.where(bulk.samples["cell_type"] == "day 7", 900.0, 9.0)], ["UNKNOWN"], bulk.values.columns
    )
    outside = enrich(replace(bulk, values=pd.concat([bulk.values, unknown])))
    assert outside.table.empty
    assert outside.tables["changed_genes"]["gene"].tolist() == ["UNKNOWN"]
    values = bulk.values.copy()
    values.loc[planted("B cell"), bulk.samples["cell_type"] == "day 7"] *= 4
    [found] = enrich(replace(bulk, values=values)).table.itertuples()
    assert found.list == "up in day 7 against day 0"
    assert "(B cell)" in found.set


def test_every_analysis_has_a_figure(store):
    add(store, "other", simulated(seed=1))
    found = atlas.survey(store, gmt="sets.gmt")
    assert len({part.kind for part in found}) == 9
    assert [len(figures(part)) for part in found] == [1] * 9


def test_the_report_names_what_the_data_cannot_support(store, cli):
    add(store, "means", simulated(replicates=1, seed=2))
    assert "Too few replicates" in cli("atlas", "markers", "--dataset", "means", code=2).err
    cli("atlas", "report", "--dataset", "means", "-o", "atlas.html")
    page = Path("atlas.html").read_text(encoding="utf-8")
    assert page.count("Not run.") == 5
    assert page.count("<img") == page.count('src="data:') == 4
    assert "Too few replicates" in page


def test_a_figure_of_nothing_says_so(store):
    [figure] = figures(atlas.markers(store, min_log2_fold_change=99)).values()
    assert [text.get_text() for text in figure.texts] == ["No marker was found."]
