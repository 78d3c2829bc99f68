"""Whether a version would come out otherwise today, and why. Inputs decide, since floats vary with the machine."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from cellbasis.core.errors import listing
from cellbasis.core.options import BUILT_INS
from cellbasis.registry.data import life_cycle
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.versions import losses, versions
from cellbasis.registry.versions.lineage import Inventory
from cellbasis.registry.versions.supplied import built_in
from cellbasis.registry.versions.versions import BasisVersion

NEWER_BUILT_IN = "this release ships a newer built-in matrix"
STATUS = ["name", "promoted", "latest", "stale", "reasons", "next_step", "latest_reasons", "losses", "datasets"]


@dataclass(frozen=True)
class Staleness:
    """
    Attributes:
        reasons: Empty if the version is up to date.
        datasets: Those that the reasons name.
    """

    reasons: tuple[str, ...]
    datasets: tuple[str, ...]

    @classmethod
    def of(cls, transaction: Transaction, version: BasisVersion, now: Inventory) -> Self:
        changes = now.changes(version.inputs, now.inputs(version.recipe))
        reasons = [f"{change['kind']} {change['name']} was {change['change']}" for change in changes]
        if is_from_older_built_in(transaction, version):
            reasons.append(NEWER_BUILT_IN)
        return cls(tuple(reasons), tuple(change["name"] for change in changes if change["kind"] == "dataset"))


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
    if version.name in life_cycle.retired_bases(transaction):
        notes.append(f"The matrix {version.name} has been retired.")
    if reasons := Staleness.of(transaction, version, now).reasons:
        notes.append(f"The matrix {version.ref} is stale: {_joined(reasons)}.")
    if version.recipe.origin:
        origin = versions.resolve(transaction, version.recipe.origin)
        read = [used["name"] for used in origin.inputs if used["kind"] == "dataset"]
        if retired := [name for name in read if now.datasets[name].retired]:
            notes.append(f"{version.ref} has the genes of {origin.ref}, built on the retired {listing(retired)}.")
    return tuple(notes)


def status(transaction: Transaction) -> pd.DataFrame:
    """A row for each matrix in use. `stale` is about the promoted version, which runs use."""
    now, retired = Inventory.read(transaction), life_cycle.retired_bases(transaction)
    rows = []
    for name, latest in {version.name: version for version in versions.history(transaction)}.items():
        if name in retired:
            continue
        promoted = versions.resolve(transaction, name)
        in_use, newest = (Staleness.of(transaction, version, now) for version in (promoted, latest))
        lacks_built_in = NEWER_BUILT_IN in in_use.reasons and not has_shipped_version(transaction, name)
        next_step = "rebuild" if newest.reasons or lacks_built_in else "promote" if in_use.reasons else ""
        rows.append(
            {
                "name": name,
                "promoted": promoted.number,
                "latest": latest.number,
                "stale": bool(in_use.reasons),
                "reasons": "; ".join(in_use.reasons),
                "next_step": next_step,
                "latest_reasons": "; ".join(newest.reasons),
                "losses": " ".join(losses.expected(transaction, latest, now)) if newest.reasons else "",
                "datasets": sorted({*in_use.datasets, *newest.datasets}),
            }
        )
    return pd.DataFrame(rows, columns=STATUS).astype({"stale": bool})


def has_shipped_version(transaction: Transaction, name: str) -> bool:
    shipped = built_in(name).content_hash
    return any(version.content_hash == shipped for version in versions.history(transaction, name))


def _joined(reasons: tuple[str, ...], most: int = 4) -> str:
    """What the version holds and should not comes before what it lacks."""
    ordered = sorted(reasons, key=lambda reason: reason.endswith(" was added"))
    return "; ".join(ordered[:most]) + (f"; and {len(ordered) - most} more" if len(ordered) > most else "")
