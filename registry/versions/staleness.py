"""Whether a version would come out otherwise today, and why."""

from cellbasis.registry.store.database import Transaction
from cellbasis.registry.versions import versions
from cellbasis.registry.versions.building import reasons_stale
from cellbasis.registry.versions.lineage import Holdings


def warnings(transaction: Transaction, ref: str) -> tuple[str, ...]:
    """What a run with this version should say of it."""
    if ref.partition("@")[0] not in versions.names(transaction):
        return ()
    reasons = reasons_stale(versions.resolve(transaction, ref), Holdings.read(transaction))
    return (f"The matrix {ref} is stale: {'; '.join(reasons)}.",) if reasons else ()
