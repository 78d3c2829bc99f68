"""A run, a matrix, a gene and the reference's coverage as findings, so that one path shows, draws and exports them."""

import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import listing
from cellbasis.core.records import Findings
from cellbasis.core.results import Deconvolution

ENOUGH_SAMPLES = 3
UNSTATED = "not stated"


def run_findings(result: Deconvolution) -> Findings:
    """`estimates` as the command line gives them, a summary of `cell_types`, `flags`, and any `intervals`."""
    shares = result.proportions
    types = pd.DataFrame({"median": shares.median(), "lowest": shares.min(), "highest": shares.max()})
    raised = result.fit["fit_flags"].str.split(";").explode().rename_axis("sample").rename("flag")
    flags = raised[raised != ""].reset_index().groupby("flag")["sample"].agg(n_samples="size", which=listing)
    tables = {
        "estimates": result.table().reset_index(),
        "cell_types": types.rename_axis("cell_type").reset_index(),
        "flags": flags.reset_index(),
        "marker_coverage": result.coverage,
    }
    if result.intervals is not None:
        tables["intervals"] = result.intervals
    return Findings("run", tables, result.notes)


def basis_findings(basis: Basis) -> Findings:
    """`values`, and `markers` with their evidence. With none on record, a gene is listed where it is highest."""
    markers = basis.markers
    if markers is None:
        ranked = basis.values.idxmax(axis=1).rename("cell_type").reset_index()
        markers = ranked.assign(evidence="highest in this type")
    return Findings("basis", {"markers": markers, "values": basis.values.reset_index()}, basis.notes)


def gene_findings(values: pd.DataFrame, tree: CellTypeTree) -> Findings:
    """`values` has a row per sample. `medians` are by cell type and dataset, since datasets differ in scale."""
    samples = _in_tree_order(values.dropna(subset="cell_type"), tree)
    groups = samples.groupby(["cell_type", "dataset", "unit"], sort=False)["value"]
    medians = groups.agg(n_samples="size", median="median", lowest="min", highest="max").reset_index()
    return Findings("gene", {"medians": medians, "samples": samples})


def coverage_findings(samples: pd.DataFrame, tree: CellTypeTree) -> Findings:
    """Where the reference is thin, by `cell_types`, and a `grid` of sorted samples by type, platform and disease."""
    held = samples[samples["cell_type"].isin([name for name in tree.types if tree.is_sorted(name)])]
    held = _in_tree_order(held, tree)
    stated = held.astype({"platform": object, "disease": object}).fillna({"platform": UNSTATED, "disease": UNSTATED})
    grid = stated.groupby(["cell_type", "platform", "disease"], sort=False).size().rename("n_samples").reset_index()
    types = held.groupby("cell_type", sort=False).agg(
        n_samples=("sample", "size"),
        datasets=("dataset", "nunique"),
        platforms=("platform", "nunique"),
        disease_states=("disease", "nunique"),
    )
    absent = [
        name
        for name, node in tree.types.items()
        if "broad" in node.levels and not any(tree.covers(name, own) for own in types.index)
    ]
    types = types.reindex([*types.index, *absent], fill_value=0).rename_axis("cell_type")
    types["thin"] = [_weakness(*row) for row in types.itertuples(index=False)]
    return Findings("coverage", {"cell_types": types.reset_index(), "grid": grid})


def _weakness(samples: int, datasets: int, platforms: int, disease_states: int) -> str:
    if not samples:
        return "no samples"
    reasons = {
        f"under {ENOUGH_SAMPLES} samples": samples < ENOUGH_SAMPLES,
        "one dataset": datasets < 2,
        "one platform": platforms < 2 <= datasets,
        "one disease state": disease_states < 2 <= datasets,
    }
    return ", ".join(reason for reason, holds in reasons.items() if holds)


def _in_tree_order(table: pd.DataFrame, tree: CellTypeTree) -> pd.DataFrame:
    """Related types side by side."""
    places = {name: place for place, name in enumerate(tree.types)}
    order = sorted(set(table["cell_type"]), key=lambda name: [places[step] for step in reversed(tree.path(name))])
    ranks = {name: rank for rank, name in enumerate(order)}
    return table.sort_values("cell_type", key=lambda names: names.map(ranks), kind="stable").reset_index(drop=True)
