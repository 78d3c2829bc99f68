"""`store.runs`: past results."""

from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from cellbasis.api.handle import Section
from cellbasis.api.inputs import BasisSource, Stored, as_basis, tree_of
from cellbasis.api.replay import recompute
from cellbasis.core.basis import Basis
from cellbasis.core.errors import InputError
from cellbasis.core.records import Findings
from cellbasis.core.results import Deconvolution
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.relabel import joined_sheet
from cellbasis.ingest.text.text_table import read_text_table
from cellbasis.output.files import save_bytes, save_table
from cellbasis.registry.runs import runs, tracing
from cellbasis.registry.runs.bundle import Bundle, pack
from cellbasis.registry.versions import versions
from cellbasis.report.methods import methods_paragraph

When = str | date | None


class Runs(Section):
    def show(self, run: int) -> dict[str, Any]:
        """A run's record and methods paragraph, with its table as `estimates` and its marker `coverage`."""
        with self.database.read() as transaction:
            record, result = runs.summary(transaction, run), runs.load_result(transaction, run)
            basis = runs.load_basis(transaction, run)
        # What a vocabulary or a file made of the options can run to thousands of entries.
        settings = {name: value for name, value in record["settings"].items() if not isinstance(value, dict | list)}
        return record | {
            "settings": settings,
            "methods": methods_paragraph(record, result, basis),
            "coverage": result.coverage,
            "estimates": result.table(),
            "notes": result.notes,
        }

    def result(self, run: int) -> Deconvolution:
        """Everything that the run gave, intervals and coefficients included."""
        with self.database.read() as transaction:
            return runs.load_result(transaction, run)

    def samples(self, run: int) -> pd.DataFrame:
        """The run's sample sheet, with whatever its cohort's sheet has gained since."""
        with self.database.read() as transaction:
            return runs.sheet(transaction, run)

    def export(self, run: int, path: str | PathLike[str] | None = None) -> pd.DataFrame:
        """A run's table, also written to `path` if given. A `.zip` gets the whole bundle."""
        table = self.result(run).table()
        if path is not None and Path(path).suffix.lower() == ".zip":
            save_bytes(self.bundle(run), Path(path))
        elif path is not None:
            save_table(table, Path(path))
        return table

    def bundle(self, run: int) -> bytes:
        """A zip file with the matrix, input, settings, hashes and methods paragraph, which replays with no store."""
        return pack(self._whole(run), self.show(run)["methods"])

    def replay(self, run: int) -> dict[str, Any]:
        """Recompute a run from its stored input and settings, and report any difference."""
        return recompute(self._whole(run), self.store.progress)

    def which(self, table: Source) -> pd.DataFrame:
        """The runs behind an exported table, even if it was rounded, reordered or cut down. Best match first."""
        text = read_text_table(table)
        with self.database.read() as transaction:
            return tracing.trace(transaction, text)

    def impact(
        self, run: int, basis: "BasisSource | None" = None, *, group: str | None = None, samples: "Source | None" = None
    ) -> Findings:
        """How a run's estimates shift under another basis, by default the one that its name means today.

        With `group`, a two-group column of the run's sample sheet or of `samples`, also which conclusions change.
        Nothing is recorded.
        """
        from cellbasis.analysis.studies.impact import rerun

        then, old = self._whole(run), self.result(run)
        if basis is None and then.record["version"] is None:
            raise InputError(f"Run {run} used a file as its basis. Name the one to try with --basis.")
        named = as_basis(Stored(then.record["basis"]) if basis is None else basis, self.store)
        new = rerun(then.expression, then.basis, then.settings, named.basis, tree_of(self.store), self.store.progress)
        new = replace(new, provenance={"basis": named.name, "version": named.version})
        return self._contrast(run, (old, new), (then.basis, named.basis), group, samples)

    def compare(self, run: int, other: int, *, group: str | None = None, samples: "Source | None" = None) -> Findings:
        """The same report as `impact`, for two recorded runs on their shared samples."""
        with self.database.read() as transaction:
            results = runs.load_result(transaction, run), runs.load_result(transaction, other)
            matrices = runs.load_basis(transaction, run), runs.load_basis(transaction, other)
        return self._contrast(run, results, matrices, group, samples)

    def estimates(self, *, cell_type: str | None = None, donor: str | None = None, **filters: Any) -> pd.DataFrame:
        """Estimates across runs, one per row: of a cell type, a donor, or whatever the filters of `list` select."""
        wanted = self._filter(**filters)
        with self.database.read() as transaction:
            return runs.estimates(transaction, wanted, cell_type, donor)

    def list(
        self,
        *,
        cohort: str | None = None,
        sample: str | None = None,
        basis: str | None = None,
        method: str | None = None,
        since: When = None,
        until: When = None,
    ) -> pd.DataFrame:
        """Runs, oldest first. A bare `basis` name matches all its versions. Dates are whole days in UTC."""
        wanted = self._filter(cohort=cohort, sample=sample, basis=basis, method=method, since=since, until=until)
        with self.database.read() as transaction:
            return runs.find(transaction, wanted)

    def _filter(self, basis: str | None = None, since: When = None, until: When = None, **equal: Any) -> runs.RunFilter:
        version = None
        if basis and "@" in basis:
            with self.database.read() as transaction:
                held = versions.resolve(transaction, basis)
            basis, version = held.name, held.number
        return runs.RunFilter(basis=basis, version=version, since=_moment(since, 0), until=_moment(until, 1), **equal)

    def _whole(self, run: int) -> Bundle:
        with self.database.read() as transaction:
            record, result = runs.summary(transaction, run), runs.load_result(transaction, run)
            expression, basis = runs.load_input(transaction, run), runs.load_basis(transaction, run)
        del record["settings"]
        return Bundle(record, expression, basis, result.settings, result.table())

    def _contrast(
        self,
        run: int,
        results: tuple[Deconvolution, Deconvolution],
        matrices: tuple[Basis, Basis],
        group: str | None,
        samples: "Source | None",
    ) -> Findings:
        from cellbasis.analysis.studies.impact import contrast

        sheet = self.samples(run) if samples is None else joined_sheet(self.samples(run), samples)
        return contrast(results, (matrices[0].cell_types, matrices[1].cell_types), tree_of(self.store), sheet, group)


def _moment(when: When, days_on: int) -> datetime | None:
    """A time in UTC. A date stands for its start, moved on by `days_on`."""
    if when is None:
        return None
    text = when if isinstance(when, str) else when.isoformat()
    try:
        if len(text) <= len("2026-12-31"):
            return datetime.combine(date.fromisoformat(text), time()) + timedelta(days_on)
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is not a date. Write it as 2026-03-31 or 2026-03-31T14:00.") from None
