"""Which data helped: a version's recipe is run again without each dataset in turn. Nothing is stored."""

from collections.abc import Mapping
from contextlib import suppress

import pandas as pd

from cellbasis.analysis.evaluation.matching import main_types
from cellbasis.analysis.evaluation.versions import R_TOLERANCE, by_cohort, pooled
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import REMAINDER
from cellbasis.core.errors import ConflictError, InputError
from cellbasis.core.messages import Verb
from cellbasis.core.notes import Note, Weight
from cellbasis.core.progress import Progress
from cellbasis.core.records import Findings
from cellbasis.core.reliability import LEAST_R, LEAST_RECOVERY
from cellbasis.deconv.resolution import resolution_of
from cellbasis.registry.store.database import Database
from cellbasis.registry.versions import building, promotion, versions
from cellbasis.registry.versions.lineage import Inventory

GAINS = ["r_gain", "rmse_gain_points", "recovered_gain"]


def worth(database: Database, ref: str, progress: Progress) -> Findings:
    with database.read() as transaction:
        named, now = versions.load(transaction, ref), Inventory.read(transaction)
        version = versions.find(transaction, named.ref)
    names = list(dict.fromkeys(used["name"] for used in building.sorted_inputs(version))) if version else []
    if version is None or not names:
        cure = Verb("basis extend", (named.name,))
        raise ConflictError(f"{named.ref} was not made from this store's datasets. Add some to it with ", cure, ".")
    every, tree = list(promotion.benchmarks(database, [named], progress)), now.tree.of(named.basis.species)
    fair = [benchmark for benchmark in every if named.ref not in benchmark.unfair]

    def scores(basis: Basis) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
        """By cell type, signed so that higher is better; and the tables of each cohort."""
        tables, examined = by_cohort(basis, fair, tree), resolution_of(basis).set_index("cell_type")
        rows = pd.concat([pd.DataFrame(columns=["r", "rmse", "r_as_tested"], dtype=float), *tables.values()])
        means = rows.assign(r=rows["r_as_tested"].fillna(rows["r"]), rmse=-100 * rows["rmse"]).groupby(level=0).mean()
        examined = examined.rename(index=basis.cell_types).dropna(subset="recovered")
        return examined[["recovered", "studies_left_out"]].join(means[["r", "rmse"]], how="outer"), tables

    whole = building.without(database, version, now, None)
    (full, on_cohorts), rows, changes = scores(whole), [], {}
    columns = [whole.cell_types.get(column, column) for column in whole.values if column != REMAINDER]
    for done, name in enumerate(names):
        progress("Leaving out each dataset", done, len(names))
        kept, rest, tables = [], full.iloc[:0], dict[str, pd.DataFrame]()
        with suppress(InputError):  # the other datasets make no matrix
            reduced = building.without(database, version, now, name)
            kept, (rest, tables) = (
                [reduced.cell_types.get(column, column) for column in reduced.values],
                scores(reduced),
            )
        change = (full - rest.reindex(full.index)).loc[full.index]
        # With no second study, a type is examined by an easier test.
        is_alike = full["studies_left_out"].gt(0).eq(rest["studies_left_out"].reindex(full.index).gt(0))
        change["recovered"] = change["recovered"].where(is_alike)
        changes[name] = change[["r", "rmse", "recovered"]].set_axis(GAINS, axis=1).astype(float)
        gains = []
        for cohort in sorted(tables.keys() & on_cohorts):
            types = main_types(on_cohorts[cohort].index.intersection(tables[cohort].index), tree)
            gains.append(pd.Series(pooled(on_cohorts[cohort], types)) - pd.Series(pooled(tables[cohort], types)))
        r, rmse = pd.DataFrame(gains, columns=["r", "rmse"], dtype=float).mean()
        lost = ", ".join(column for column in columns if column not in kept)
        rows.append((name, r, -100 * rmse, changes[name]["recovered_gain"].reindex(columns).mean(), lost))
    progress("Leaving out each dataset", len(names), len(names))
    overall = pd.DataFrame(rows, columns=["dataset", *GAINS, "needed_for"])
    overall = overall.sort_values(["r_gain", "recovered_gain"], ascending=False, ignore_index=True)
    by_type = pd.concat(changes, names=["dataset", "cell_type"]).loc[overall["dataset"]].reset_index()
    held = [now.datasets[name].type_counts for name in names]
    counts = [
        sum(any(column in tree and tree.covers(column, own) for own in types) for types in held) for column in columns
    ]
    needs = full.loc[columns, ["recovered", "r"]].assign(datasets=counts).rename_axis("cell_type").reset_index()
    needs = needs.sort_values(["datasets", "recovered"], ignore_index=True)
    found = {"datasets": overall, "cell_types": by_type, "needs": needs}
    notes: list[str] = [_answer(named.ref, found, list(on_cohorts)), *_needs(needs)]
    notes += [
        f"Not counted: {benchmark.name}, {benchmark.unfair[named.ref]}." for benchmark in every if benchmark not in fair
    ]
    notes += ["The calibration was left out of every side."] * version.recipe.has("calibrate")
    return Findings("worth", found, tuple(notes))


def _answer(ref: str, found: Mapping[str, pd.DataFrame], cohorts: list[str]) -> Note:
    is_measured = found["datasets"]["r_gain"].notna().any()
    score = "r_gain" if is_measured else "recovered_gain"
    gains = found["datasets"].set_index("dataset")[score].dropna()
    if gains.empty:
        return Note("worth", "{basis} cannot be made without any one of its datasets.", Weight.ANSWER, basis=ref)
    best = gains.idxmax()
    dataset, cell_type, most = found["cell_types"].nlargest(1, score)[["dataset", "cell_type", score]].iloc[0]
    text = "In mean r on {cohorts:3}, " if is_measured else "With no cytometry to judge by, in simulated recovery "
    text += (
        "{best} adds most to {basis} ({gain:+.3f})." if gains[best] > R_TOLERANCE else "no one dataset adds to {basis}."
    )
    text += " The largest gain for one type is that of {cell_type} from {dataset} ({most:+.2f})." * bool(
        most > R_TOLERANCE
    )
    harmful = gains[gains < -R_TOLERANCE].sort_values().index
    text += (
        " It scores higher without {harmful}."
        if len(harmful) == 1
        else " It scores higher without any one of {harmful}." * bool(len(harmful))
    )
    largest = {"dataset": dataset, "cell_type": cell_type, "most": most}
    return Note(
        "worth",
        text,
        Weight.ANSWER,
        basis=ref,
        cohorts=cohorts,
        best=best,
        gain=gains[best],
        harmful=harmful,
        **largest,
    )


def _needs(needs: pd.DataFrame) -> list[Note]:
    """Types that few datasets hold come first, and of those the worst resolved."""
    thin = needs["datasets"] < 2
    weak = ~thin & ((needs["r"] <= LEAST_R) | (needs["recovered"] < LEAST_RECOVERY))
    reasons = {"which under two of its datasets hold": thin, "which it estimates poorly": weak}
    return [
        Note(
            "needs", f"New sorts are needed most for {{types:6}}, {why}.", Weight.ANSWER, types=needs["cell_type"][rows]
        )
        for why, rows in reasons.items()
        if rows.any()
    ]
