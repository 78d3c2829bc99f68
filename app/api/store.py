"""The one handle on a lab's store."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self, Unpack

import pandas as pd

from cellbasis.api import deconvolution
from cellbasis.api.data.cohorts import Cohorts
from cellbasis.api.data.datasets import Datasets
from cellbasis.api.data.types import Types
from cellbasis.api.history.labels import Labels
from cellbasis.api.history.runs import Runs
from cellbasis.api.inputs import BasisSource, Reason, as_list
from cellbasis.api.reports import Reports
from cellbasis.api.run_options import RunKeywords
from cellbasis.api.verbs import Section, StoreHandle, store_verbs, told, verb
from cellbasis.api.versions.basis import Bases
from cellbasis.api.versions.evaluations import Evaluations
from cellbasis.core.keywords import Meaning, spelt_out
from cellbasis.core.messages import Note
from cellbasis.core.options import SQL_SECONDS
from cellbasis.core.progress import Progress, silent
from cellbasis.core.results import Deconvolution
from cellbasis.ingest.options import Source
from cellbasis.registry.data.erasure import erasing
from cellbasis.registry.data.erasure.erasing import Erasure
from cellbasis.registry.data.erasure.targets import Request
from cellbasis.registry.data.importing import Imported, import_store
from cellbasis.registry.store import lab, log, service, store_file, verification
from cellbasis.registry.store.database import Database
from cellbasis.registry.store.location import DEFAULT_STORE, named_store


def _tell_donor_column(chosen: str | None, **given: Any) -> dict[str, Any]:
    usual = "a column called donor, subject, patient or participant, with or without id"
    text = f"The donor is in {'the column {column}, or else in ' * bool(chosen)}{usual}."
    return told(Note("donor_column", text, column=chosen), donor_column=chosen)


def _tell_problems(problems: list[str]) -> dict[str, Any]:
    verdict = Note("verified", "The store is damaged. Restore it from a backup." if problems else "The store is whole.")
    return told(*problems, verdict, is_whole=not problems, problems=problems)


def _tell_backup(_: None, path: object) -> dict[str, Any]:
    return told(Note("backed_up", "Backed up to {path}, which is itself a store.", path=str(path)))


def _tell_upgrade(formats: tuple[str, str]) -> dict[str, Any]:
    before, after = formats
    text = "The store is up to date." if before == after else "Upgraded the store from schema {before} to {after}."
    return told(Note("upgraded", text, before=before, after=after))


def _tell_revoked(_: None, name: str) -> dict[str, Any]:
    return told(Note("revoked", "Revoked the token of {name}.", name=name))


class Tokens(Section):
    """Named tokens for the web app and the HTTP API."""

    @verb("token add", did="Added a token")
    def add(self, name: str, *, read_only: bool = False) -> str:
        """Make a token, and give it this once.

        Args:
            name: Who holds it. The log puts its work down to this name.
            read_only: It can look and download, but change nothing.

        Returns:
            Its secret, which cannot be had again.

        Example:
            >>> store.tokens.add("visitor", read_only=True)
        """
        with self.database.write() as transaction:
            return service.add_token(transaction, name, read_only)

    @verb("token revoke", did="Revoked a token", tell=_tell_revoked)
    def revoke(self, name: str) -> None:
        """Shut a token out, from servers that are running too.

        Args:
            name: Who holds it.

        Example:
            >>> store.tokens.revoke("visitor")
        """
        service.revoke_token(self.database, name)

    @verb("token list")
    def list(self) -> pd.DataFrame:
        """List the tokens.

        Returns:
            A row for each, with its name and whether it is read-only.

        Example:
            >>> store.tokens.list()
        """
        return self.database.look_up(service.list_tokens).drop(columns="secret_hash")


class Store(StoreHandle):
    """A store's file, with the verbs of the command line. It holds nothing open, so threads and processes can share it.

    Args:
        path: Default: `CELLBASIS_STORE`, then `./cellbasis.duckdb`.
        actor: Who the log names. Default: the user of this process.

    Example:
        >>> Store("lab.duckdb").dataset.list()
    """

    dataset: Datasets
    cohort: Cohorts
    basis: Bases
    runs: Runs
    analysis: Labels
    types: Types
    evaluations: Evaluations
    reports: Reports
    tokens: Tokens

    def __init__(
        self, path: str | PathLike[str] | None = None, *, actor: str | None = None, progress: Progress = silent
    ) -> None:
        self.database, self.progress = Database(named_store(path) or DEFAULT_STORE, actor or ""), progress
        self.database.require_file()
        for name, section in Store.__annotations__.items():
            setattr(self, name, section(self))

    @classmethod
    @verb("init", python_only="path actor", did="Made the store", label="A new store, from whoever runs the service")
    def init(
        cls, path: str | PathLike[str] | None = None, *, actor: str | None = None, progress: Progress = silent
    ) -> Self:
        """Make a store, unless there is one already.

        Args:
            path: Default: `CELLBASIS_STORE`, then `./cellbasis.duckdb`.
            actor: Who the log names. Default: the user of this process.

        Returns:
            The store.

        Example:
            >>> store = Store.init("lab.duckdb")
        """
        store_file.create(Database(named_store(path) or DEFAULT_STORE, actor or ""))
        return cls(path, actor=actor, progress=progress)

    @property
    def path(self) -> Path:
        """The store's file."""
        return self.database.path

    @spelt_out
    def deconvolve(
        self,
        data: Source | Sequence[Source],
        basis: BasisSource | None = None,
        *,
        progress: Progress | None = None,
        **options: Unpack[RunKeywords],
    ) -> pd.DataFrame:
        """Estimate the cell proportions of bulk samples, and record the run.

        Args:
            data: A file, a table of genes × samples, or a stored cohort's name.
            basis: The matrix: `name`, `name@3`, `name@alias`, a file, or a table of genes × cell types.
                Default: blood, or mouse for a mouse table.
            progress: Hears of long work. Default: the store's.

        Returns:
            A row per sample, as from `cellbasis.deconvolve`. `attrs["run_id"]` is the run.

        Example:
            >>> store.deconvolve("vaccine", level="broad")
        """
        return deconvolution.deconvolve(data, basis, store=self, progress=progress or self.progress, **options)

    @verb("deconvolve", is_command=False, did="Deconvolved")
    def estimate(
        self,
        data: Source,
        basis: BasisSource | None = None,
        *,
        progress: Progress | None = None,
        **options: Unpack[RunKeywords],
    ) -> Deconvolution:
        """The whole result of `deconvolve`, with intervals, coefficients and marker coverage.

        Args:
            data: A file, a table of genes × samples, or a stored cohort's name.
            basis: The matrix: `name`, `name@3`, `name@alias`, a file, or a table of genes × cell types.
                Default: blood, or mouse for a mouse table.
            progress: Hears of long work. Default: the store's.

        Returns:
            The estimates. `provenance["run_id"]` is the run.

        Example:
            >>> store.estimate("vaccine").intervals
        """
        return deconvolution.estimate(data, basis, store=self, progress=progress or self.progress, **options)

    @verb("sql")
    def sql(self, statement: str, *, timeout: float = SQL_SECONDS) -> pd.DataFrame:
        """Query the store's views. A query cannot write, or touch any other file.

        Args:
            statement: One `SELECT`.
            timeout: Seconds before it is stopped.

        Returns:
            Its rows.

        Example:
            >>> store.sql("SELECT cohort, count(DISTINCT donor) FROM cohort_samples GROUP BY ALL")
        """
        return self.database.query(statement, timeout)

    @verb("log", arguments="subject", get="/log", form="activity")
    def log(self, subject: str | None = None, *, search: str | None = None) -> pd.DataFrame:
        """Who changed what and when.

        Args:
            subject: Only this dataset, cohort or matrix, under its present and earlier names.
            search: Only entries that hold all of these words, in any letter case.

        Returns:
            A row per entry, oldest first. `what` is its `action` in words.

        Example:
            >>> store.log(search="set aside")
        """
        entries = self.database.look_up(log.entries, subject)
        deeds = {action: deed for declared in store_verbs() for action, deed in declared.logs.items()}
        entries["what"] = entries["action"].map(lambda action: deeds.get(action, action.capitalize()))
        shown = entries.drop(columns="id").astype(str).fillna("")
        text = shown["what"].str.cat(shown, sep=" ").str.lower()
        for word in (search or "").lower().split():
            text = text[text.str.contains(word, regex=False)]
        return entries.loc[text.index].reset_index(drop=True)

    @verb(
        "donor-column",
        arguments="header",
        logs={"setting": "Changed a setting"},
        form="maintenance#settings",
        tell=_tell_donor_column,
    )
    def donor_column(self, header: str | None = None) -> str | None:
        """Say which column of your sample sheets names the donor.

        A sheet without that column is searched for donor, subject, patient or participant, with or without "id".

        Args:
            header: The column's name. Empty text forgets it. Leave it out to see what is set.

        Returns:
            The name that is set, if any.

        Example:
            >>> store.donor_column("volunteer")
        """
        return lab.set_and_read(self.database, lab.DONOR_COLUMN, header and header.strip(), "") or None

    @verb(
        "erase",
        doing="Erasing samples",
        post="/erasures",
        page="maintenance?done={job}",
        form="maintenance#erase",
        did="Erased samples",
        logs={f"{kind} erase": "Erased samples of" for kind in ("dataset", "cohort")},
    )
    def erase(
        self,
        *,
        samples: str | Sequence[str] = (),
        donors: str | Sequence[str] = (),
        within: Annotated[str | Sequence[str], Meaning(label="Only in", flag="--in")] = (),
        also: Annotated[str | Sequence[str], Meaning(label="Also erase matches under")] = (),
        reason: Reason = "",
        yes: bool = False,
    ) -> Erasure:
        """Forget samples or donors for good. That takes their values, sheet rows, measurements, estimates and names.

        Backups and exported files are beyond its reach. Matrices keep their values, and become stale.

        Args:
            samples: Samples, by name.
            donors: Donors, as the sample sheets name them.
            within: The datasets, cohorts or runs to erase from. Needed where several hold the name.
            also: Text that only matches a name, such as a plate's, is listed and left. This erases it too, under
                these columns or headings of the list, or under `all`.
            yes: Do it. Without this, it only shows what it would touch.

        Returns:
            Every record that is touched, and the matches that are left.

        Example:
            >>> store.erase(donors="D017", within="vaccine").touched
        """
        request = Request(as_list(samples), as_list(donors), as_list(within), as_list(also))
        if not yes:
            return erasing.preview(self.database, request)
        done = erasing.erase(self.database, request, reason, self.progress)
        return replace(done, notes=[*done.notes, *self.basis.follow_changes()])

    @verb(
        "import",
        doing="Importing the store {}",
        post="/imports",
        page="jobs/{job}",
        form="maintenance#import",
        did="Imported",
    )
    def import_(self, path: str | PathLike[str], *, prefix: str = "") -> Imported:
        """Bring in everything from a colleague's store, with its lineage.

        What this store has already is skipped. If a name means different things in the two, nothing is imported, and
        the error names each conflict.

        Args:
            path: Their store, of this or an earlier release. It is only read.
            prefix: Put before each of their names that conflicts, so that both can stay.

        Returns:
            What came in.

        Example:
            >>> store.import_("from_ann.duckdb", prefix="ann-")
        """
        done = import_store(self.database, Path(path), prefix, self.progress)
        return replace(done, notes=[*done.notes, *self.basis.follow_changes()]) if done.changed else done

    @verb(
        "verify",
        doing="Checking the store",
        post="/verifications",
        page="",
        form="maintenance#verify",
        tell=_tell_problems,
    )
    def verify(self) -> list[str]:
        """Check that the store is whole. No record or log entry may have been edited or deleted by other means.

        Returns:
            The problems found, in words. Empty if there are none.

        Example:
            >>> assert not store.verify()
        """
        return verification.verify(self.database, self.progress)

    @verb("backup", tell=_tell_backup)
    def backup(self, path: str | PathLike[str]) -> None:
        """Copy the store safely, even while others use it.

        Args:
            path: A new file, which will itself be a store.

        Example:
            >>> store.backup("monday.duckdb")
        """
        store_file.backup(self.database, Path(path))

    @verb("upgrade", did="Upgraded the store", label="An upgrade, from whoever runs the service", tell=_tell_upgrade)
    def upgrade(self) -> tuple[str, str]:
        """Bring a store from an older release up to date.

        Returns:
            Its format before and after.

        Example:
            >>> Store("lab.duckdb").upgrade()
        """
        return store_file.upgrade(self.database)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"
