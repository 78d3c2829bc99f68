"""`store.runs`: past results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Unpack

import pandas as pd

from cellbasis.api.deconvolution import estimate_expression
from cellbasis.api.history.impact import ImpactVerbs
from cellbasis.api.inputs import BasisSource, Stored, as_basis, as_list, basis_warnings, tree_of
from cellbasis.api.options.filters import RunFilterKeywords, moment, values_by_column
from cellbasis.api.options.run import RunKeywords
from cellbasis.api.vocabulary import known_types
from cellbasis.core.basis import NamedBasis
from cellbasis.core.errors import InputError
from cellbasis.core.keywords import spelt_out
from cellbasis.core.messages import Option
from cellbasis.core.records import Record
from cellbasis.core.results import Deconvolution
from cellbasis.ingest.options import ReadKeywords, Source
from cellbasis.ingest.sheets.labels import match_label
from cellbasis.ingest.sheets.samples import attach_samples
from cellbasis.ingest.text.text_table import read_text_table
from cellbasis.output.files import save_bytes, save_table
from cellbasis.registry.runs import analyses, queries, runs, tracing
from cellbasis.registry.runs.bundle import Bundle, pack
from cellbasis.registry.runs.filters import RunFilter
from cellbasis.registry.runs.queries import SearchChoices
from cellbasis.registry.runs.replay import Replay, recompute
from cellbasis.report.methods import methods_paragraph


@dataclass(frozen=True, eq=False, repr=False)
class RunDescription(Record):
    """A run on record.

    Attributes:
        run_id: Its number in this store.
        cohort: Its name: the one that was given, else its stored cohort's, else its file's.
        stored_cohort: The stored cohort that has the same values, if there is one.
        basis: The matrix's name.
        version: The matrix's version; None if it was a file.
        method: How each sample was fitted.
        protocol: The steps before and after the fit.
        n_samples: How many samples it holds.
        n_erased: How many have been erased from it, if any.
        absolute: Whether proportions are fractions of all cells, rather than shares that sum to 1.
        settings: The options that it ran with.
        basis_hash: SHA-256 of the matrix.
        input_hash: SHA-256 of the input.
        result_hash: SHA-256 of the result.
        software: The release that made it.
        created_at: When it was made, in UTC.
        created_by: Who made it.
        methods: A paragraph for a manuscript.
        coverage: For each cell type, how many of its markers the input held.
        estimates: The table that `deconvolve` gave.
        warnings: What has become of its matrix and its sample sheet since.
        notes: Those warnings, then the run's own notes.
    """

    run_id: int
    cohort: str
    stored_cohort: str | None
    basis: str
    version: int | None
    method: str
    protocol: str
    n_samples: int
    n_erased: int | None
    absolute: bool
    settings: dict[str, str | int | bool | None]
    basis_hash: str
    input_hash: str
    result_hash: str
    software: str
    created_at: datetime
    created_by: str
    methods: str
    coverage: pd.DataFrame
    estimates: pd.DataFrame
    warnings: tuple[str, ...]
    notes: tuple[str, ...]


class Runs(ImpactVerbs):
    """Past results."""

    def show(self, run: int) -> RunDescription:
        """Describe a run.

        Args:
            run: Its id.

        Returns:
            Its record, methods paragraph and estimates.

        Example:
            >>> store.runs.show(1).methods
        """
        with self.database.read() as transaction:
            record, result = runs.summary(transaction, run), runs.load_result(transaction, run)
            basis, sheet = runs.load_basis(transaction, run), runs.sheet(transaction, run)
            analysed = analyses.methods_of(transaction, run)
        methods = methods_paragraph(record, result, basis, analysed)
        named = NamedBasis(record["basis"], record["version"], basis)
        warnings = (*basis_warnings(named, self.store), *sheet.attrs["notes"])
        # What a vocabulary or a file made of the options can run to thousands of entries.
        record["settings"] = {
            name: value for name, value in record["settings"].items() if not isinstance(value, dict | list)
        }
        return RunDescription(
            **record,
            methods=methods,
            coverage=result.coverage,
            estimates=result.table(),
            warnings=warnings,
            notes=tuple(dict.fromkeys((*warnings, *result.notes))),
        )

    def result(self, run: int) -> Deconvolution:
        """Load everything that a run gave.

        Args:
            run: Its id.

        Returns:
            What `estimate` gave, intervals and coefficients included.

        Example:
            >>> store.runs.result(1).intervals
        """
        with self.database.read() as transaction:
            return runs.load_result(transaction, run)

    def samples(self, run: int) -> pd.DataFrame:
        """Give a run's sample sheet as it is today, with its cohort's later corrections.

        Args:
            run: Its id.

        Returns:
            A row per sample. `attrs["notes"]` says where it differs from the sheet that the run recorded.

        Example:
            >>> store.runs.samples(1)["group"]
        """
        with self.database.read() as transaction:
            return runs.sheet(transaction, run)

    def export(self, run: int, path: str | PathLike[str] | None = None) -> pd.DataFrame:
        """Give a run's table, and write it to a file if one is named.

        Args:
            run: Its id.
            path: A table's file; or a `.zip`, which gets the whole bundle.

        Returns:
            The table that `deconvolve` gave.

        Example:
            >>> store.runs.export(1, "run.zip")
        """
        table = self.result(run).table()
        if path is not None and Path(path).suffix.lower() == ".zip":
            save_bytes(self.bundle(run), Path(path))
        elif path is not None:
            save_table(table, Path(path))
        return table

    def bundle(self, run: int) -> bytes:
        """Pack a run so that it replays with no store.

        Args:
            run: Its id.

        Returns:
            A zip file with the matrix, input, settings, result, hashes and methods paragraph.

        Example:
            >>> Path("run.zip").write_bytes(store.runs.bundle(1))
        """
        return pack(self._whole(run), self.show(run).methods)

    def replay(self, run: int) -> Replay:
        """Compute a run again from its stored input and settings. Nothing is recorded.

        Args:
            run: Its id.

        Returns:
            Whether it is reproduced, and if not, by how much it differs and which fix explains that.

        Example:
            >>> store.runs.replay(1).reproduced
        """
        return recompute(self._whole(run), self.store.progress)

    @spelt_out
    def repeat(self, run: int, basis: "BasisSource | None" = None, **options: Unpack[RunKeywords]) -> Deconvolution:
        """Record a new run of an old one's input and sample sheet, with other options.

        Options that are left out take their defaults, not the old run's. The input has been read already, so read
        options do not apply.

        Args:
            run: The old run's id.
            basis: The matrix. Default: the promoted version of the old run's.

        Returns:
            The new run, as `estimate` gives it.

        Example:
            >>> store.runs.repeat(1, "tissue", level="broad")
        """
        if given := [name for name in ReadKeywords.__annotations__ if options.get(name)]:
            raise InputError(f"The input of run {run} has been read already. Leave out ", Option(given[0]), ".")
        then = self._whole(run)
        expression = replace(then.expression, samples=self.samples(run))
        if (sheet := options.get("samples")) is not None:
            expression = attach_samples(expression, sheet)
        if basis is not None:
            named = as_basis(basis, self.store)
        elif then.record["version"] is None:
            named = NamedBasis(then.record["basis"], None, then.basis)
        else:
            named = as_basis(Stored(then.record["basis"]), self.store)
        options["exact_genes"] = then.settings.exact_genes
        options["name"] = name = options.get("name") or then.record["cohort"]
        return estimate_expression(expression, named, self.store, self.store.progress, options, input_name=name)

    def which(self, table: Source) -> pd.DataFrame:
        """Find the runs behind a table of estimates, even if it was rounded, reordered, summed or cut down.

        Args:
            table: A file or a DataFrame, wide or long.

        Returns:
            The runs that give all of its numbers, best match first.

        Example:
            >>> store.runs.which("figure2.xlsx")
        """
        text = read_text_table(table)
        with self.database.read() as transaction:
            return tracing.trace(transaction, text)

    @spelt_out
    def estimates(
        self, *, cell_type: str | None = None, columns: str | Sequence[str] = (), **filters: Unpack[RunFilterKeywords]
    ) -> pd.DataFrame:
        """Gather estimates across runs.

        Args:
            cell_type: One type, with all of its subsets counted in. Default: each run's own columns.
            columns: Columns of the sample sheets to add. `donor` is whichever column names the donor.

        Returns:
            A row per run, sample and cell type, with types under their names in the tree. `attrs["unanswered"]`
            says why each run that cannot answer is missing, and `attrs["notes"]` says so in words.

        Example:
            >>> store.runs.estimates(cell_type="monocyte", where={"day": 7}, columns="donor")
        """
        name = None if cell_type is None else self._cell_type(cell_type)
        with self.database.read() as transaction:
            return queries.estimates(transaction, _run_filter(filters), name, as_list(columns))

    def choices(self) -> SearchChoices:
        """List what the history can be searched by.

        Returns:
            The cohorts, matrices, methods, cell types, donors and sheet columns of the recorded runs.

        Example:
            >>> store.runs.choices().donors
        """
        with self.database.read() as transaction:
            return queries.choices(transaction)

    @spelt_out
    def list(self, **filters: Unpack[RunFilterKeywords]) -> pd.DataFrame:
        """Find runs. Names match in any letter case, and a matrix's bare name matches all of its versions.

        Returns:
            A row per run, oldest first. `attrs["notes"]` names the runs whose sheets lack a column of `where`.

        Example:
            >>> store.runs.list(dataset="linsley", since="2026-01-01")
        """
        with self.database.read() as transaction:
            return queries.find(transaction, _run_filter(filters))

    def _cell_type(self, text: str) -> str:
        """The tree's name for it, or else a column of some run that the tree does not know."""
        tree = tree_of(self.store)
        if match_label(text, tree) is None:
            with self.database.read() as transaction:
                if queries.has_column(transaction, text.strip()):
                    return text.strip()
        return known_types([text], tree)[0]

    def _whole(self, run: int) -> Bundle:
        with self.database.read() as transaction:
            record, result = runs.summary(transaction, run), runs.load_result(transaction, run)
            expression, basis = runs.load_input(transaction, run), runs.load_basis(transaction, run)
        del record["settings"]
        return Bundle(record, expression, basis, result.settings, result.table())


def _run_filter(filters: RunFilterKeywords) -> RunFilter:
    return RunFilter(
        cohort=filters.get("cohort"),
        sample=filters.get("sample"),
        basis=filters.get("basis"),
        method=filters.get("method"),
        dataset=filters.get("dataset"),
        search=filters.get("search"),
        since=moment(filters.get("since")),
        until=moment(filters.get("until"), days_on=1),
        where=values_by_column(filters.get("where", ()), filters.get("donor")),
    )
