"""The verbs that datasets, cohorts and matrices share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar, cast

from cellbasis.api.verbs import Section, verb
from cellbasis.core.messages import ConflictError, Note, Weight
from cellbasis.core.options import BUILT_INS
from cellbasis.registry.data import life_cycle
from cellbasis.registry.data.dependants import Kind
from cellbasis.registry.data.life_cycle import Change

Result = TypeVar("Result", bound=Change)


@dataclass(frozen=True)
class Maintained(Section, Generic[Result]):
    _kind: ClassVar[Kind]
    _follows: bool = True
    """False where the matrices are seen to once, after many changes."""

    @verb("{topic} rename", doing="Renaming {}", did="Renamed {}", post="{routes}/{name}/rename")
    def rename(self, old: str, new: str) -> Result:
        """Give it another name. Its history, and the recipes and runs that use it, follow.

        Args:
            old: Its name.
            new: A name that is free. A matrix cannot take that of a built-in one.

        Returns:
            What changed, with the matrices and runs that it touches.

        Example:
            >>> store.dataset.rename("data2", "linsley")
        """
        reserved = BUILT_INS if self._kind == "basis" else ()
        if new in reserved and new != old:
            raise ConflictError(f"{new} is a built-in matrix, which only a promotion changes. Choose another name.")
        with self.database.write() as transaction:
            change = life_cycle.rename(transaction, self._kind, old, new)
        if old in reserved and change.changed:
            change.notes.append(f"{old} now means the matrix that this release ships.")
        return self._result(change)

    @verb("{topic} retire", doing="Retiring {}", did="Retired {}")
    def retire(self, name: str, reason: str = "") -> Result:
        """Keep it out of later work. Nothing is deleted, and what used it still replays.

        Args:
            name: What to retire. Of a matrix, `name@3` retires that version alone.

        Returns:
            What changed, with the matrices and runs that it touches.

        Example:
            >>> store.cohort.retire("pilot", "the gates were wrong")
        """
        with self.database.write() as transaction:
            change = life_cycle.set_retired(transaction, self._kind, name, True, reason)
        return self._followed(change)

    @verb("{topic} reinstate", doing="Reinstating {}", did="Reinstated {}")
    def reinstate(self, name: str, reason: str = "") -> Result:
        """Bring back what was retired.

        Args:
            name: What to bring back, such as `pilot` or `lab@3`.

        Returns:
            What changed, with the matrices and runs that it touches.

        Example:
            >>> store.cohort.reinstate("pilot")
        """
        with self.database.write() as transaction:
            change = life_cycle.set_retired(transaction, self._kind, name, False, reason)
        return self._followed(change)

    @verb("{topic} remove", doing="Removing {}", did="Removed {}", page="{pages}?done={job}")
    def remove(self, name: str, reason: str = "", *, dry_run: bool = False) -> Change:
        """Delete it and free its name. If anything depends on it, the error lists what.

        Args:
            name: What to delete. Of a matrix, `name@3` deletes that version alone, and `name` all of them.
            dry_run: Only say what would go.

        Returns:
            What went, or would go. `matrices` lists the versions.

        Example:
            >>> store.dataset.remove("wrong file")
        """
        with self.database.read() if dry_run else self.database.write() as transaction:
            versions, what = life_cycle.removal(transaction, self._kind, name)
            if not dry_run:
                life_cycle.remove(transaction, self._kind, name, reason)
        template = "This would remove {what}. Nothing has been removed yet." if dry_run else "Removed {what}."
        return Change(name, not dry_run, versions, [], [Note("removal", template, Weight.ANSWER, what=what)])

    def _followed(self, change: Change) -> Result:
        # Any dataset may join an open recipe, but a cohort matters only to the matrices that name it.
        if change.changed and self._follows and (self._kind != "cohort" or change.matrices):
            change.notes.extend(self._follow_changes())
        return self._result(change)

    def _follow_changes(self) -> Sequence[str]:
        """Notes on the matrices that are stale now. Retiring a matrix makes no other stale."""
        return ()

    def _result(self, change: Change) -> Result:
        """The change, with whatever else this kind's verbs give back."""
        return cast(Result, change)
