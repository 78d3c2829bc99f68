"""Whether a version would come out otherwise today, why, and what it would lose.

Inputs decide, since floats vary with the machine.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace

import pandas as pd

from cellbasis.core.messages import Note, Weight
from cellbasis.core.options import BUILT_INS
from cellbasis.registry.data import revisions
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.versions import versions
from cellbasis.registry.versions.lineage import Inventory
from cellbasis.registry.versions.supplied import built_in
from cellbasis.registry.versions.versions import BasisVersion, Inputs, names_read

NEWER_BUILT_IN = "this release ships a newer built-in matrix"
STATUS = ["name", "promoted", "latest", "stale", "reasons", "next_step", "successor", "losses", "datasets"]


def reasons(transaction: Transaction, version: BasisVersion, now: Inventory) -> list[str]:
    """Why the version is stale. Empty if it is up to date."""
    changes = now.changes(version.inputs, now.inputs(version.recipe))
    found = [f"{change['kind']} {change['name']} was {change['change']}" for change in changes]
    return found + [NEWER_BUILT_IN] * is_from_older_built_in(transaction, version)


def is_from_older_built_in(transaction: Transaction, version: BasisVersion) -> bool:
    """Whether it is another release's built-in matrix, or a child of one under the same name."""
    if version.name not in BUILT_INS:
        return False
    root = versions.resolve(transaction, version.recipe.origin) if version.recipe.origin else version
    is_built_in = root.made_by == "built-in" and root.name == version.name
    return is_built_in and root.content_hash != built_in(version.name).content_hash


def warnings(transaction: Transaction, ref: str) -> tuple[str, ...]:
    """What a run with this version should say of it."""
    version = versions.find(transaction, ref)
    if version is None:
        return ()
    now, notes = Inventory.read(transaction), []
    if version.retired or version.name in versions.retired_bases(transaction):
        name = version.ref if version.retired else version.name
        notes.append(Note("retired", "The matrix {basis} has been retired.", Weight.WARNING, basis=name))
    if why := reasons(transaction, version, now):
        template = "The matrix {basis} is stale: {reasons}."
        notes.append(Note("stale", template, Weight.WARNING, basis=version.ref, reasons=_joined(why)))
    if version.recipe.origin:
        origin = versions.resolve(transaction, version.recipe.origin)
        if retired := [name for name in names_read(origin.inputs) if now.datasets[name].retired]:
            template = "{basis} has the genes of {origin}, built on the retired {datasets}."
            notes.append(Note("retired_origin", template, basis=version.ref, origin=origin.ref, datasets=retired))
    return tuple(notes)


def status(transaction: Transaction) -> pd.DataFrame:
    """A row for each matrix in use. `stale` is about the promoted version, which runs use."""
    now, retired = Inventory.read(transaction), versions.retired_bases(transaction)
    rows = []
    for name in (name for name in versions.names(transaction) if name not in retired):
        promoted = versions.resolve(transaction, name)
        why, rebuilt = reasons(transaction, promoted, now), successor(transaction, promoted, now)
        next_step = "promote" if rebuilt else "rebuild" if why else ""
        latest = versions.resolve(transaction, f"{name}@{versions.LATEST}").number
        losses = expected_losses(transaction, promoted, now) if next_step == "rebuild" else []
        concerned = names_read(now.changes(promoted.inputs, now.inputs(promoted.recipe)))
        state = [name, promoted.number, latest, bool(why), "; ".join(why)]
        rows.append([*state, next_step, rebuilt.ref if rebuilt else "", " ".join(losses), concerned])
    return pd.DataFrame(rows, columns=STATUS).astype({"stale": bool})


def successor(transaction: Transaction, version: BasisVersion, now: Inventory) -> BasisVersion | None:
    """The later version that is what a rebuild of this one would make, if this one is stale."""
    if not reasons(transaction, version, now):
        return None
    history = [each for each in versions.history(transaction, version.name) if not each.retired]
    recipe = version.recipe
    if is_from_older_built_in(transaction, version):
        shipped = next((each for each in history if each.content_hash == built_in(version.name).content_hash), None)
        if shipped is None or not recipe.steps:
            return shipped
        recipe = replace(recipe, origin=shipped.ref)
    alike = [each for each in history if each.number > version.number and each.recipe == recipe]
    return next((each for each in reversed(alike) if not reasons(transaction, each, now)), None)


def _joined(why: list[str], most: int = 4) -> str:
    """What the version holds and should not comes before what it lacks."""
    ordered = sorted(why, key=lambda reason: reason.endswith(" was added"))
    return "; ".join(ordered[:most]) + (f"; and {len(ordered) - most} more" if len(ordered) > most else "")


def lost_columns(before: str, old: Iterable[str], after: str, new: Collection[str]) -> list[str]:
    lost = [column for column in old if column not in new]
    return _loss("{after} has no column for {lost:10}, which {before} has.", before, after, lost=lost) if lost else []


def lost_inputs(
    transaction: Transaction, before: BasisVersion, after: str, inputs: Inputs, now: Inventory
) -> list[str]:
    """Notes if `inputs` hold fewer than half as many sorted samples as a version read, or lack one of its cohorts."""
    old, new = (_sorted_samples(transaction, read, now).total() for read in (before.inputs, inputs))
    template = "{after} draws on only {new:,} sorted samples, where {before} had {old:,}."
    notes = _loss(template, before.ref, after, old=old, new=new) if 2 * new < old else []
    if cohorts := sorted(set(names_read(before.inputs, "cohort")).difference(names_read(inputs, "cohort"))):
        notes += _loss("{after} is not calibrated on {cohorts}, as {before} is.", before.ref, after, cohorts=cohorts)
    return notes


def _loss(template: str, before: str, after: str, **fields: object) -> list[str]:
    return [Note("loss", template, Weight.WARNING, before=before, after=after, **fields)]


def expected_losses(transaction: Transaction, version: BasisVersion, now: Inventory) -> list[str]:
    """What a rebuild would lose, as far as labels alone can tell."""
    inputs, rebuilt = now.inputs(version.recipe), "A rebuild"
    notes = lost_inputs(transaction, version, rebuilt, inputs, now)
    if version.recipe.origin is None:
        old, new = (_sorted_samples(transaction, read, now) for read in (version.inputs, inputs))

        def has_samples(column: str, counts: Counter[str]) -> bool:
            return column in now.tree and any(now.tree.covers(column, name) for name in counts)

        columns = [column for column in versions.columns_of(transaction, version.basis_id) if has_samples(column, old)]
        notes += lost_columns(version.ref, columns, rebuilt, [column for column in columns if has_samples(column, new)])
    return notes


def _sorted_samples(transaction: Transaction, inputs: Inputs, now: Inventory) -> Counter[str]:
    counts: Counter[str] = Counter()
    for name, revision in {used["name"]: used["revision"] for used in inputs if used["kind"] == "dataset"}.items():
        if revision == now.datasets[name].revision:
            counts.update(now.datasets[name].type_counts)
        else:
            counts.update(revisions.read(transaction, "dataset", name, revision).samples["cell_type"].dropna())
    return Counter({name: count for name, count in counts.items() if now.tree.can_be_column(name)})
