"""`store.basis`: matrices and their versions."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from cellbasis.analysis.evaluation.versions import VersionComparison
from cellbasis.api.inputs import Reason, Ref, basis_names, stored_basis
from cellbasis.api.verbs import verb
from cellbasis.api.versions.making import BasisMaking
from cellbasis.core.basis import NamedBasis
from cellbasis.core.messages import CellbasisError, Message, Verb
from cellbasis.core.records import Findings
from cellbasis.core.reliability import caution_notes, cautions_in
from cellbasis.deconv.resolution import resolution_of
from cellbasis.registry.store import lab
from cellbasis.registry.versions import descriptions, promotion, staleness, versions, worth
from cellbasis.registry.versions.descriptions import VersionDescription
from cellbasis.registry.versions.promotion import Promotion, promote

AUTO_REBUILD = "auto-rebuild"


class Bases(BasisMaking):
    """Basis matrices. A REF is `name` (the promoted version), `name@3`, `name@latest` or `name@alias`."""

    _kind = "basis"

    @verb("basis status", get="/status", label="Matrices")
    def status(self) -> pd.DataFrame:
        """Say which matrices are stale, and why.

        Returns:
            A row for each matrix in use: its `promoted` and `latest` numbers; whether the promoted version, which
            runs use, is `stale`, and the `reasons`; the `next_step` (`rebuild`, `promote` or empty); the
            rebuilt `successor`, if any; the `losses` that a rebuild would bring; and the `datasets` concerned.

        Example:
            >>> store.basis.status().query("stale")
        """
        table = self.database.look_up(staleness.status)
        table.attrs["notes"] = next_steps(table)
        return table

    @verb("basis auto-rebuild", arguments="on", form="maintenance#settings")
    def auto_rebuild(self, on: bool | None = None) -> bool:
        """Have stale matrices rebuilt whenever data changes. Nothing is ever promoted unasked.

        Args:
            on: The new setting, or None to only read it.

        Returns:
            Whether it is on.

        Example:
            >>> store.basis.auto_rebuild(True)
        """
        return bool(lab.set_and_read(self.database, AUTO_REBUILD, on, False))

    def follow_changes(self) -> Sequence[str]:
        """Rebuild what is stale, if `auto_rebuild` is on. Every change to a dataset or cohort calls this.

        Returns:
            Notes on what was rebuilt, or on what to do. A failed rebuild undoes nothing else.

        Example:
            >>> store.basis.follow_changes()
        """
        status = self.status()
        if not (status["next_step"].eq("rebuild").any() and self.auto_rebuild()):
            return next_steps(status)
        notes = next_steps(status[status["next_step"] == "promote"])
        for name in status.loc[status["next_step"] == "rebuild", "name"]:
            try:
                notes += self.rebuild(name).notes
            except CellbasisError as error:
                notes.append(Message(f"{name} stays stale, because its rebuild failed: ", error.message))
        return notes

    @verb("basis compare", get="/bases/{ref}/compare", label="Is it better?")
    def compare(self, ref: str, against: str | None = None) -> VersionComparison:
        """Score two versions on your measured cohorts. Nothing changes.

        Args:
            ref: The candidate.
            against: Any other version. Default: the promoted one or, if that is `ref`, its parent.

        Returns:
            The accuracy by cohort. The first note is the verdict.

        Example:
            >>> store.basis.compare("immunostates@2").notes[0]
        """
        return promotion.compare(self.database, ref, against, self.store.progress)[0]

    @verb("basis promote", doing="Promoting {}", did="Promoted", page="matrices/{subject}?done={job}")
    def promote(
        self,
        ref: Ref,
        reason: Reason = "",
        *,
        alias: str = versions.CURRENT,
        force: bool = False,
        dry_run: bool = False,
    ) -> Promotion:
        """Make runs use this version, unless it is less accurate.

        Args:
            alias: Another alias to move instead, such as `paper`. That is never refused.
            force: Promote it even if it is less accurate.
            dry_run: Only compare.

        Returns:
            What moved, and the accuracy by cohort. A refusal is a `RegressionError`, which has that table too.

        Example:
            >>> store.basis.promote("immunostates@2", "adds the Linsley sorts")
        """
        return promote(self.database, ref, alias, reason, force=force, dry_run=dry_run, progress=self.store.progress)

    @verb("basis worth", doing="Weighing the datasets of {}", page="jobs/{job}", label="Which data helped?")
    def worth(self, ref: Ref) -> Findings:
        """Say which datasets helped a version, by leaving out each in turn. No version is made.

        Returns:
            The gain from each of the `datasets`, the same by `cell_types`, and what `needs` new sorts. A gain is in r
            and RMSE on the stored cohorts, or in the share that is `recovered` in simulation. Above 0 is better.

        Example:
            >>> store.basis.worth("lab").notes[0]
        """
        return worth.worth(self.database, ref, self.store.progress)

    @verb("basis diff")
    def diff(self, before: str, after: str) -> Findings:
        """Say how the contents of two versions differ.

        Args:
            before: A version.
            after: Another.

        Returns:
            The tables `summary`, `cell_types`, `genes`, `values` and `inputs`. Changes are in log2 of value + 1.

        Example:
            >>> store.basis.diff("lab@1", "lab@2").tables["genes"]
        """
        return descriptions.difference(self.database, (before, after))

    @verb("basis show", python_only="accuracy")
    def show(self, ref: Ref, *, accuracy: bool = True) -> VersionDescription:
        """Show how good a version is, what it was made from, and its markers.

        Args:
            accuracy: Whether to score it on the stored cohorts, which takes a moment.

        Returns:
            Its recipe, inputs, credits, markers, `resolution` and each dataset's influence. The notes give the verdict.

        Example:
            >>> store.basis.show("lab").influence
        """
        with self.database.read() as transaction:
            shown = descriptions.describe(transaction, ref)
            start = descriptions.yardstick(transaction, shown.ref)
            named = versions.load(transaction, shown.ref)
        if accuracy and start:
            gain, table = promotion.compare(self.database, shown.ref, start, self.store.progress)
            shown, verdicts = replace(shown, accuracy=gain.comparison), gain.notes
        else:
            by_type, verdict = promotion.assess(self.database, named, self.store.progress)
            table, verdicts = resolution_of(named.basis, by_type), [verdict] if accuracy else []
        return replace(shown, resolution=table, notes=[*shown.notes, *caution_notes(cautions_in(table)), *verdicts])

    def load(self, ref: str) -> NamedBasis:
        """Read a version's matrix.

        Args:
            ref: The version.

        Returns:
            The matrix as `basis`, with the `name` and `version` that `ref` means today.

        Example:
            >>> store.basis.load("lab").basis.values
        """
        return stored_basis(ref, self.store)

    @verb("basis export", python_only="path")
    def export(self, ref: Ref, path: str | PathLike[str] | None = None, *, all_genes: bool = False) -> pd.DataFrame:
        """Write a whole matrix to a zip file, or a signature for other tools to a table.

        Args:
            path: A `.zip` file gets the whole matrix, with its credits and lineage. Any other gets a table, and its
                credits go beside it. An `.rds` file holds a matrix with row names.
            all_genes: Put every gene of a weighted matrix in the table, not just those that suit plain regression.

        Returns:
            The table, genes × cell types. `attrs["notes"]` gives its accuracy on the stored cohorts, and its credits.

        Example:
            >>> store.basis.export("lab", "lab.zip")
        """
        from cellbasis.api.versions.export import export

        return export(self.load(ref), None if path is None else Path(path), self.store, all_genes=all_genes)

    def names(self) -> Sequence[str]:
        """List the names that a REF can start with.

        Returns:
            The built-in matrices, those stored and in use, and those that can be fetched.

        Example:
            >>> "blood" in store.basis.names()
        """
        retired = self.database.look_up(versions.retired_bases)
        return [name for name in basis_names(self.store) if name not in retired]

    @verb("basis list", arguments="name", get="/bases", label="Matrices")
    def list(self, name: str | None = None) -> pd.DataFrame:
        """List the stored versions.

        Args:
            name: Only this matrix.

        Returns:
            A row for each version.

        Example:
            >>> store.basis.list("lab")
        """
        return self.database.look_up(descriptions.listed, name)


def next_steps(status: pd.DataFrame) -> list[str]:
    """What to do about each row of `Bases.status` that calls for something."""
    notes: list[str] = []
    for row in status.itertuples():
        name, rebuilt = str(row.name), str(row.successor)
        if row.next_step == "promote":
            stale = f"{name} still means the stale {name}@{row.promoted}, and {rebuilt} is up to date. Switch with "
            notes.append(Message(stale, Verb("basis promote", (rebuilt,)), "."))
        elif row.next_step == "rebuild":
            stale = " ".join(filter(None, [f"{name} is stale.", str(row.losses)]))
            notes.append(Message(stale, " Update it with ", Verb("basis rebuild", (name,)), "."))
    return notes
