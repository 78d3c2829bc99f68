"""Which data helped: a version's recipe is run again without each dataset in turn. Nothing is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from cellbasis.analysis.evaluation.matching import main_types
from cellbasis.analysis.evaluation.versions import R_TOLERANCE, Benchmark, by_cohort, pooled
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import REMAINDER, CellTypeTree
from cellbasis.core.messages import ConflictError, InputError, Note, Verb, Weight
from cellbasis.core.progress import Progress
from cellbasis.core.records import Findings
from cellbasis.core.reliability import LEAST_R, LEAST_RECOVERY
from cellbasis.deconv.resolution import resolution_of
from cellbasis.registry.store.database import Database
from cellbasis.registry.versions import building, promotion, versions
from cellbasis.registry.versions.lineage import Inventory

GAINS = ["r_gain", "rmse_gain_points", "recovered_gain"]
MANY = 5
"""With so many datasets, the median one changes a type little."""
CHANCE = 0.03
"""About how far the mean recovery of like matrices differs between two simulations."""


@dataclass(frozen=True, eq=False)
class _Scores:
    """One matrix's cell types; and its tables by cell type, from its examination and from each cohort."""

    columns: list[str]
    examined: pd.DataFrame
    cohorts: dict[str, pd.DataFrame]

    @classmethod
    def of(cls, basis: Basis, benchmarks: Sequence[Benchmark], tree: CellTypeTree) -> Self:
        columns = [basis.cell_types.get(column, column) for column in basis.values if column != REMAINDER]
        examined = resolution_of(basis).set_index("cell_type").rename(index=basis.cell_types)
        return cls(columns, examined.dropna(subset="recovered"), by_cohort(basis, benchmarks, tree))

    def by_type(self) -> pd.DataFrame:
        """Each score is signed so that higher is better."""
        rows = pd.concat([pd.DataFrame(columns=["r", "rmse", "r_as_tested"], dtype=float), *self.cohorts.values()])
        means = rows.assign(r=rows["r_as_tested"].fillna(rows["r"]), rmse=-100 * rows["rmse"]).groupby(level=0).mean()
        return means[["r", "rmse"]].join(self.examined["recovered"], how="outer")

    def gains_over(self, other: Self, tree: CellTypeTree) -> tuple[list[float], pd.DataFrame]:
        """In r and RMSE over the types that both estimate, and in each score by type."""
        gains = []
        for name in sorted(self.cohorts.keys() & other.cohorts):
            own, theirs = self.cohorts[name], other.cohorts[name]
            types = main_types(own.index.intersection(theirs.index), tree)
            gains.append(pd.Series(pooled(own, types)) - pd.Series(pooled(theirs, types)))
        r, rmse = pd.DataFrame(gains, columns=["r", "rmse"], dtype=float).mean()
        scores = self.by_type()
        change = (scores - other.by_type().reindex(scores.index)).astype(float).set_axis(GAINS, axis=1)
        # With no second study, a type is examined by an easier test.
        is_hard, was_hard = (each.examined["studies_left_out"].reindex(scores.index) > 0 for each in (self, other))
        return [r, -100 * rmse], change.assign(recovered_gain=change["recovered_gain"].where(is_hard.eq(was_hard)))


def worth(database: Database, ref: str, progress: Progress) -> Findings:
    with database.read() as transaction:
        (named, version), now = versions.with_record(transaction, ref), Inventory.read(transaction)
    names = versions.names_read(building.sorted_inputs(version)) if version else []
    if version is None or not names:
        cure = Verb("basis extend", (named.name,))
        raise ConflictError(f"{named.ref} was not made from this store's datasets. Add some to it with ", cure, ".")
    every, tree = list(promotion.benchmarks(database, [named], progress)), now.tree.of(named.basis.species)
    fair = [each for each in every if not each.unfair]
    whole, rows, changes = _Scores.of(building.without(database, version, now, None), fair, tree), {}, {}
    for done, name in enumerate(names):
        progress("Leaving out each dataset", done, len(names))
        try:
            rest = _Scores.of(building.without(database, version, now, name), fair, tree)
        except InputError:  # the other datasets make no matrix
            rest = _Scores([], whole.examined.iloc[:0], {})
        gains, changes[name] = whole.gains_over(rest, tree)
        rows[name] = [*gains, ", ".join(column for column in whole.columns if column not in rest.columns)]
    progress("Leaving out each dataset", len(names), len(names))
    by_type = pd.concat(changes, names=["dataset", "cell_type"])
    if len(names) >= MANY:  # the whole matrix's own luck in the simulation is in every difference
        by_type["recovered_gain"] -= by_type["recovered_gain"].groupby("cell_type").transform("median")
    overall = pd.DataFrame.from_dict(rows, "index", columns=[*GAINS[:2], "needed_for"]).rename_axis("dataset")
    overall.insert(2, "recovered_gain", by_type["recovered_gain"].unstack()[whole.columns].mean(axis=1))
    overall = overall.sort_values(["r_gain", "recovered_gain"], ascending=False)
    held = [tree.partition(now.datasets[name].type_counts, [c for c in whole.columns if c in tree]) for name in names]
    needs = whole.by_type().loc[whole.columns, ["recovered", "r"]].rename_axis("cell_type")
    needs["datasets"] = [sum(column in homes.values() for homes in held) for column in whole.columns]
    tables = {
        "datasets": overall,
        "cell_types": by_type.loc[overall.index],
        "needs": needs.sort_values(["datasets", "recovered"]),
    }
    tables = {name: table.reset_index() for name, table in tables.items()}
    notes = [_answer(named.ref, overall, list(whole.cohorts)), *_needs(tables["needs"])]
    for each in (each for each in every if each.unfair):
        notes.append(Note("not_counted", "Not counted: {cohort}, {why}.", cohort=each.name, why=each.unfair[named.ref]))
    if version.recipe.has("calibrate"):
        notes.append(Note("calibration_left_out", "The calibration was left out of every side."))
    return Findings("worth", tables, tuple(notes))


def _answer(ref: str, overall: pd.DataFrame, cohorts: list[str]) -> Note:
    score, least, text = "r_gain", R_TOLERANCE, "In mean r on {cohorts:4}, "
    if overall[score].isna().all():
        score, least, text = "recovered_gain", CHANCE, "With no cytometry to judge by, in simulated recovery "
    gains = overall[score].dropna()
    if gains.empty:
        return Note("worth", "{basis} cannot be made without any one of its datasets.", Weight.ANSWER, basis=ref)
    fields: dict[str, Any] = {"basis": ref, "cohorts": cohorts, "best": gains.idxmax(), "gain": gains.max()}
    fields |= {"harmful": gains[gains < -least].sort_values().index}
    text += "{best} adds most to {basis} ({gain:+.3f})." if gains.max() > least else "no one dataset adds to {basis}."
    if len(fields["harmful"]):
        text += " It scores higher without {harmful:the dataset|any one of} {harmful}."
    return Note("worth", text, Weight.ANSWER, **fields)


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
