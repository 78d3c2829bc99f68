"""A run, a matrix, a gene and the reference's coverage as findings, so that one path shows, draws and exports them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.flags import MEANINGS, UNRELIABLE
from cellbasis.core.messages import Weight, as_note, listing
from cellbasis.core.records import Findings
from cellbasis.core.reliability import cautions_in
from cellbasis.core.results import Deconvolution

ENOUGH_SAMPLES = 3
UNSTATED = "not stated"


def run_findings(
    result: Deconvolution, since: Sequence[str] = (), cautions: Mapping[str, str] | None = None
) -> Findings:
    """`estimates` as the command line gives them, a summary of `cell_types`, `flags`, and any `intervals`.

    The notes begin with the run's warnings, and then with what has happened `since`. `cautions` say why some
    types call for care.
    """
    shares = result.proportions
    types = pd.DataFrame({"median": shares.median(), "lowest": shares.min(), "highest": shares.max()})
    if cautions and types.index.isin(cautions).any():
        types["caution"] = [cautions.get(name, "") for name in types.index]
    raised = result.fit["fit_flags"].str.split(";").explode().rename_axis("sample").rename("flag")
    flags = raised[raised != ""].reset_index().groupby("flag")["sample"].agg(n_samples="size", which=listing)
    kinds = (flag.partition(":") for flag in flags.index)
    flags["meaning"] = [MEANINGS.get(kind, kind.replace("_", " ")) + f" for {of}" * bool(of) for kind, _, of in kinds]
    tables = {
        "estimates": result.table().reset_index(),
        "cell_types": types.rename_axis("cell_type").reset_index(),
        "flags": flags.reset_index(),
        "marker_coverage": result.coverage,
    }
    if result.intervals is not None:
        estimates = shares.rename_axis(index="sample", columns="cell_type").stack().rename("proportion")
        tables["intervals"] = result.intervals.join(estimates, on=["sample", "cell_type"])
    notes = (*result.warnings, *(as_note(line, Weight.WARNING) for line in since), *result.routine_notes)
    return Findings("run", tables, tuple(dict.fromkeys(notes)))


def run_cautions(run: Findings) -> dict[str, str]:
    return cautions_in(types) if "caution" in (types := run.tables["cell_types"]) else {}


def stand_out(flags_by_sample: pd.Series) -> pd.Series:
    """Which samples to mark. A mild flag that every sample has describes the table, and marks none."""
    flags = {joined: set(joined.split(";")) - {""} for joined in flags_by_sample.unique()}
    of_the_table = set.intersection(*flags.values()) - UNRELIABLE if flags else set()
    return flags_by_sample.map({joined: bool(raised - of_the_table) for joined, raised in flags.items()}).astype(bool)


def with_groups(run: Findings, groups: pd.Series) -> Findings:
    """A run's findings with each sample's group, by which its figures are then divided."""
    samples = run.table["sample"]
    table = pd.DataFrame({"sample": samples, "group": groups.reindex(samples).to_numpy()})
    return replace(run, tables=run.tables | {"groups": table})


def basis_findings(basis: Basis) -> Findings:
    """`values`, and `markers` with their evidence. With none on record, a gene is listed where it is highest."""
    markers = basis.markers
    if markers is None:
        markers = basis.values.idxmax(axis=1).rename("cell_type").reset_index().assign(evidence="highest in this type")
    return Findings("basis", {"markers": markers, "values": basis.values.reset_index()}, basis.notes)


def gene_findings(values: pd.DataFrame, tree: CellTypeTree) -> Findings:
    """`values` has a row per sample. `medians` are by cell type and dataset, since datasets differ in scale."""
    samples = _in_tree_order(values.dropna(subset="cell_type"), tree)
    groups = samples.groupby(["cell_type", "dataset", "unit"], sort=False)["value"]
    medians = groups.agg(n_samples="size", median="median", lowest="min", highest="max").reset_index()
    return Findings("gene", {"medians": medians, "samples": samples})


def coverage_findings(samples: pd.DataFrame, tree: CellTypeTree) -> Findings:
    """Where the reference is thin, by `cell_types`, and a `grid` of sorted samples by type, platform and disease."""
    sorts = _in_tree_order(samples[samples["cell_type"].isin(filter(tree.can_be_column, tree.types))], tree)
    stated = sorts.astype({"platform": object, "disease": object}).fillna({"platform": UNSTATED, "disease": UNSTATED})
    grid = stated.groupby(["cell_type", "platform", "disease"], sort=False).size().rename("n_samples").reset_index()
    types = sorts.groupby("cell_type", sort=False).agg(
        n_samples=("sample", "size"),
        datasets=("dataset", "nunique"),
        platforms=("platform", "nunique"),
        disease_states=("disease", "nunique"),
    )
    broad = [name for name, node in tree.types.items() if "broad" in node.levels and tree.is_sorted(name)]
    absent = [name for name in broad if not any(tree.covers(name, present) for present in types.index)]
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


def tree_order(cell_types: Iterable[str], tree: CellTypeTree) -> dict[str, int]:
    """Ranks that put related types side by side."""
    places = {name: place for place, name in enumerate(tree.types)}
    order = sorted(set(cell_types), key=lambda name: [places[step] for step in reversed(tree.path(name))])
    return {name: rank for rank, name in enumerate(order)}


def _in_tree_order(table: pd.DataFrame, tree: CellTypeTree) -> pd.DataFrame:
    ranks = tree_order(table["cell_type"], tree)
    return table.sort_values("cell_type", key=lambda names: names.map(ranks), kind="stable").reset_index(drop=True)
