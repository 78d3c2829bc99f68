import pandas as pd
import pytest

import simulated
from cellbasis.core.messages import NotFoundError

EDITS = {
    "as exported": lambda table: table.reset_index(),
    "rounded": lambda table: table.round(2).reset_index(),
    "significant digits": lambda table: table[simulated.TYPES].map("{:.2g}".format).reset_index(),
    "reordered and cut": lambda table: table.iloc[::-3, [3, 1]].round(4).reset_index(),
    "percent": lambda table: (100 * table[simulated.TYPES]).map("{:.1f}%".format).reset_index(),
    "decimal commas": lambda table: table[simulated.TYPES].map(lambda x: f"{x:.3f}".replace(".", ",")).reset_index(),
    "transposed": lambda table: table[simulated.TYPES].T.round(3).rename_axis("type").reset_index(),
    "headers from R": lambda table: table.round(3).rename(columns=lambda name: name.replace(" ", ".")).reset_index(),
    "long": lambda table: table[simulated.TYPES].reset_index().melt("sample", None, "cell_type", "proportion"),
    "with a row of means": lambda table: pd.concat(
        [table, table.mean(numeric_only=True).to_frame("Mean").T]
    ).reset_index(),
    "with an error cell": lambda table: table.round(3).assign(monocyte="#DIV/0!").reset_index(),
    "rounded, then multiplied": lambda table: (table[simulated.TYPES].round(3) * 100).reset_index(),
    "through single precision": lambda table: (
        (table[simulated.TYPES].round(3).astype("f4") * 100).astype(float).reset_index()
    ),
    "a group column first": lambda table: table.round(3).reset_index(names="id").assign(arm="a").iloc[:, ::-1],
    "long, by other names": lambda table: table[simulated.TYPES].round(3).reset_index(names="id").melt("id"),
    "summed by hand": lambda table: (
        table[["CD4 T cell", "CD8 T cell"]].sum(axis=1).round(4).rename("T cell").reset_index()
    ),
    "with the user's columns": lambda table: table.round(3).assign(age=40).reset_index(),
}


def test_which_finds_the_run_behind_an_edited_table(lab, subtests):
    second = lab.deconvolve("bulk", "lab", method="svr")
    for name, edit in EDITS.items():
        with subtests.test(name):
            edit(second).to_csv("table.tsv", sep="\t", index=False)
            assert lab.runs.which("table.tsv")["run_id"].tolist() == [2]
    second.iloc[5, 2] += 0.002
    with pytest.raises(NotFoundError, match="No recorded run"):
        lab.runs.which(second.round(3).reset_index())


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json"])
def test_which_finds_every_run_in_our_own_long_export(lab, cli, suffix):
    lab.deconvolve("bulk", "lab", method="lm")
    cli("runs", "estimates", "--cell-type", "T cell", "-o", f"long.{suffix}")
    assert sorted(lab.runs.which(f"long.{suffix}")["run_id"]) == [1, 2]
