"""`store.runs`: past results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from os import PathLike
from pathlib import Path
from typing import Annotated, Unpack

import pandas as pd

from cellbasis.api.deconvolution import estimate_expression
from cellbasis.api.design import WhereKeywords
from cellbasis.api.history.impact import ImpactVerbs
from cellbasis.api.inputs import BasisSource, RunId, as_basis, as_list, basis_warnings, tree_of
from cellbasis.api.run_options import RunKeywords, header
from cellbasis.api.studies.study_inputs import RecordedRun, load_run, run_input
from cellbasis.api.verbs import Stored, guarded, verb
from cellbasis.core.basis import NamedBasis
from cellbasis.core.keywords import Meaning, declared, spelt_out
from cellbasis.core.messages import InputError, Option, of_kind
from cellbasis.core.progress import Progress, silent
from cellbasis.core.records import Record
from cellbasis.core.results import Deconvolution
from cellbasis.deconv.settings import carried_over
from cellbasis.ingest.options import ReadKeywords, Source
from cellbasis.ingest.sheets.labels import known_types, match_label
from cellbasis.ingest.sheets.samples import attach_samples
from cellbasis.ingest.text.text_table import read_text_table
from cellbasis.output.files import save_bytes, save_table
from cellbasis.output.table_formats import workbook
from cellbasis.registry.runs import analyses, queries, runs, sheets, tracing
from cellbasis.registry.runs.bundle import Bundle, Replay, pack, recompute, unpack
from cellbasis.registry.runs.queries import SearchChoices
from cellbasis.report.summaries import run_findings
from cellbasis.report.wording import spoken


class RunFilterKeywords(WhereKeywords, total=False):
    cohort: Annotated[str | None, Meaning("A stored cohort's name, a run's, or an input file's.", "Cohort")]
    sample: Annotated[str | None, Meaning("A sample's name.", "Sample")]
    donor: Annotated[str | None, Meaning("A donor, as the sample sheets name them.", "Donor")]
    basis: Annotated[str | None, Meaning("A matrix's name, or one version of it.", "Matrix")]
    dataset: Annotated[str | None, Meaning("Runs whose matrix drew on this sorted dataset.", "Dataset")]
    method: Annotated[str | None, Meaning("A method.", "Method")]
    search: Annotated[
        str | None, Meaning("Part of a label, or of the name of a cohort, sample, matrix, method or user.", "Search")
    ]
    retracted: Annotated[bool, Meaning("Retracted runs too.", "Retracted runs too", False)]
    since: Annotated[str | date | None, Meaning("From this day or time, in UTC, such as 2026-03-31.", "From")]
    until: Annotated[str | date | None, Meaning("Up to and including this day.", "Until")]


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
        label: The lab's label for it, if any.
        retracted: Why it is retracted, if it is.
        absolute: Whether proportions are fractions of all cells, rather than shares that sum to 1.
        settings: The options that it ran with.
        basis_hash: SHA-256 of the matrix.
        input_hash: SHA-256 of the input.
        result_hash: SHA-256 of the result.
        software: The release that made it.
        created_at: When it was made, in UTC.
        created_by: Who made it.
        header: How it was made, in a few words under each heading.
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
    label: str | None
    retracted: str | None
    absolute: bool
    settings: dict[str, str | int | bool | None]
    basis_hash: str
    input_hash: str
    result_hash: str
    software: str
    created_at: datetime
    created_by: str
    header: dict[str, str]
    methods: str
    coverage: pd.DataFrame
    estimates: pd.DataFrame
    warnings: tuple[str, ...]
    notes: tuple[str, ...]


class Runs(ImpactVerbs):
    """Past results."""

    noun = "run"

    @verb("runs show")
    def show(self, run: RunId) -> RunDescription:
        """Show a run: its matrix, settings, hashes and estimates.

        Returns:
            Its record, methods paragraph and estimates.

        Example:
            >>> store.runs.show(1).methods
        """
        return self._described(load_run(run, self.store))

    @spelt_out
    def result(self, run: RunId) -> Deconvolution:
        """Load everything that a run gave.

        Returns:
            What `estimate` gave, intervals and coefficients included.

        Example:
            >>> store.runs.result(1).intervals
        """
        return self.database.look_up(runs.load_result, run)

    @spelt_out
    def samples(self, run: RunId) -> pd.DataFrame:
        """Give a run's sample sheet as it is today, with its cohort's later corrections.

        Returns:
            A row per sample. `attrs["notes"]` says where it differs from the sheet that the run recorded.

        Example:
            >>> store.runs.samples(1)["group"]
        """
        today = self.database.look_up(sheets.sheet_today, run)
        today.samples.attrs["notes"] = list(today.notes)
        return today.samples

    @verb("runs export", python_only="path")
    def export(self, run: RunId, path: str | PathLike[str] | None = None) -> pd.DataFrame:
        """Give a run's table; or write a manuscript's supplement, or a bundle that replays anywhere.

        Args:
            path: A table's file; an `.xlsx`, for the supplement; or a `.zip`, for the bundle.

        Returns:
            The table that `deconvolve` gave.

        Example:
            >>> store.runs.export(1, "run.zip")
        """
        then = load_run(run, self.store)
        table = then.result.table()
        table.attrs["notes"] = [*of_kind(then.notes, "retracted"), *table.attrs.get("notes", ())]
        whole = {".zip": self.bundle, ".xlsx": self.supplement}.get(Path(path or "").suffix.lower())
        if path is not None and whole:
            save_bytes(whole(run), Path(path))
        elif path is not None:
            save_table(table, Path(path))
        return table

    @spelt_out
    def supplement(self, run: RunId) -> bytes:
        """Put a run and its recorded comparisons into one workbook, for a manuscript.

        Returns:
            An Excel file with the sheets estimates, intervals, samples, tests, flags, methods and credits.

        Example:
            >>> Path("supplement.xlsx").write_bytes(store.runs.supplement(1))
        """
        then = load_run(run, self.store)
        shown, result, basis = self._described(then), then.result, then.basis
        with self.database.read() as transaction:
            asked = analyses.summaries(transaction, run, ("comparison", "meta"))
            tests = [
                pd.DataFrame([{part: row[part] for part in ("analysis_id", "label", "question")}]).merge(table, "cross")
                for row in asked
                for name, table in analyses.load(transaction, row["analysis_id"]).tables.items()
                if name in ("differences", "by_time", "pooled")
            ]
        words = {"Methods": shown.methods, "Run": f"{run}: {shown.cohort}", **shown.header}
        words |= {f"Analysis {row['analysis_id']}": row["answer"] for row in asked}
        words |= {"Warnings": " ".join(map(spoken, shown.warnings)) or "None."}
        credits = {"Software": shown.software, "Matrix": result.basis_ref, "Matrix SHA-256": shown.basis_hash}
        credits |= {"Cite": basis.citation or "Not stated.", "Licence": basis.licence or "Not stated."}
        sheets = {
            "estimates": shown.estimates,
            "intervals": _or_else(result.intervals, f"The method {shown.method} gives no intervals."),
            "samples": then.sheet.rename_axis("sample"),
            "tests": _or_else(pd.concat(tests) if tests else None, "No comparison of this run is on record."),
            "flags": _or_else(run_findings(result).tables["flags"], "No sample was flagged."),
            "methods": pd.DataFrame(words.items(), columns=["item", "text"]),
            "credits": pd.DataFrame(credits.items(), columns=["item", "text"]),
        }
        return workbook(sheets)

    @spelt_out
    def bundle(self, run: RunId) -> bytes:
        """Pack a run so that it replays with no store.

        Returns:
            A zip file with the matrix, input, settings, result, hashes and methods paragraph.

        Example:
            >>> Path("run.zip").write_bytes(store.runs.bundle(1))
        """
        then = load_run(run, self.store)
        return pack(self._whole(then), self._described(then).methods)

    @verb("runs replay", doing="Replaying {}", page="")
    def replay(self, run: RunId) -> Replay:
        """Compute a run again, and report any difference. Nothing is recorded.

        Returns:
            Whether it is reproduced, and if not, by how much it differs and which fix explains that.

        Example:
            >>> store.runs.replay(1).reproduced
        """
        return recompute(self._whole(load_run(run, self.store)), self.store.progress)

    @verb("runs repeat", doing="Running {} again", page="runs/{run_id}", python_only=" ".join(declared(ReadKeywords)))
    def repeat(self, run: RunId, basis: BasisSource | None = None, **options: Unpack[RunKeywords]) -> Deconvolution:
        """Record a new run of an old one's input and sample sheet.

        Options that are left out stay as they were. A method or protocol that was the old matrix's own gives way to the
        new one's. The input has been read already, so read options do not apply.

        Args:
            basis: The matrix. Default: the promoted version of the old run's.

        Returns:
            The new run, as `estimate` gives it.

        Example:
            >>> store.runs.repeat(1, "tissue", level="broad")
        """
        if given := [name for name in ReadKeywords.__annotations__ if options.get(name)]:
            raise InputError(f"The input of run {run} has been read already. Leave out ", Option(given[0]), ".")
        store = guarded(self.store)
        then = load_run(run, self.store)
        expression, made = replace(run_input(run, self.store), samples=then.sheet), then.result.provenance
        if (sheet := options.get("samples")) is not None:
            expression = attach_samples(expression, sheet)
        if basis is None and made["version"] is None:
            named = NamedBasis(made["basis"], None, then.basis)
        else:
            named = as_basis(Stored(made["basis"]) if basis is None else basis, self.store)
        options["name"] = name = options.get("name") or made["cohort"]
        earlier = carried_over(then.result.settings, then.basis, named.basis)
        return estimate_expression(expression, named, store, store.progress, options, input_name=name, earlier=earlier)

    @verb("runs which", doing="Finding the run behind {}", post="/runs/which", page="")
    def which(self, table: Source) -> pd.DataFrame:
        """Find the runs behind a table of estimates. It may be rounded, reordered, summed or cut down.

        Args:
            table: The estimates, wide or long.

        Returns:
            The runs that give all of its numbers, best match first.

        Example:
            >>> store.runs.which("figure2.xlsx")
        """
        text = read_text_table(table)
        found = self.database.look_up(tracing.trace, text)
        found.attrs["name"] = "runs"
        return found

    @verb("runs estimates", form="estimates")
    def estimates(
        self, *, cell_type: str | None = None, columns: str | Sequence[str] = (), **filters: Unpack[RunFilterKeywords]
    ) -> pd.DataFrame:
        """Gather estimates across runs.

        Args:
            cell_type: One type, with all of its subsets counted in. Default: each run's own columns.
            columns: Columns of the sample sheets to add. `donor` and `time` are whichever columns name those.

        Returns:
            A row per run, sample and cell type, with types under their names in the tree. `attrs["unanswered"]`
            says why each run that cannot answer is missing, and `attrs["notes"]` says so in words.

        Example:
            >>> store.runs.estimates(cell_type="monocyte", where={"day": 7}, columns="donor")
        """
        name, tree = cell_type and cell_type.strip(), tree_of(self.store)
        # The tree's name for it, or else a column of some run that the tree does not know.
        if name is not None and (match_label(name, tree) or not self.database.look_up(queries.has_column, name)):
            [name] = known_types([name], tree)
        return self.database.look_up(queries.estimates, filters, name, as_list(columns))

    def choices(self) -> SearchChoices:
        """List what the history can be searched by.

        Returns:
            The cohorts, matrices, methods, cell types, donors and sheet columns of the recorded runs.

        Example:
            >>> store.runs.choices().donors
        """
        return self.database.look_up(queries.choices)

    @verb("runs list", get="/runs", label="History", form="history")
    def list(self, **filters: Unpack[RunFilterKeywords]) -> pd.DataFrame:
        """Find runs. Names match in any letter case, and a matrix's bare name matches all of its versions.

        Returns:
            A row per run, oldest first. `attrs["notes"]` names the runs whose sheets lack a column of `where`.

        Example:
            >>> store.runs.list(dataset="linsley", since="2026-01-01")
        """
        return self.database.look_up(queries.find, filters)

    def _described(self, then: RecordedRun) -> RunDescription:
        record, analysed = dict(then.record), self.database.look_up(analyses.methods_of, then.number)
        named, result = NamedBasis(record["basis"], record["version"], then.basis), then.result
        warnings = tuple(dict.fromkeys((*runs.retraction(record), *basis_warnings(named, self.store), *then.notes)))
        # What a vocabulary or a file made of the options can run to thousands of entries.
        record["settings"] = {
            name: part for name, part in record["settings"].items() if not isinstance(part, dict | list)
        }
        return RunDescription(
            **record,
            header=header(result),
            methods=" ".join([then.estimation, *analysed]),
            coverage=result.coverage,
            estimates=result.table(),
            warnings=warnings,
            notes=tuple(dict.fromkeys((*warnings, *result.notes))),
        )

    def _whole(self, then: RecordedRun) -> Bundle:
        record = {name: part for name, part in then.record.items() if name != "settings"}
        return Bundle(record, run_input(then.number, self.store), then.basis, then.result.settings, then.result.table())


def _or_else(table: pd.DataFrame | None, why_empty: str) -> pd.DataFrame:
    return pd.DataFrame({"note": [why_empty]}) if table is None or table.empty else table


def replay(bundle: str | PathLike[str], *, progress: Progress = silent) -> Replay:
    """Compute the run in a bundle again, and report any difference. It needs no store.

    Args:
        bundle: A zip file from `store.runs.export`.
        progress: Hears of long work.

    Returns:
        Whether the run is reproduced, and if not, by how much it differs and which fix explains that.

    Example:
        >>> cellbasis.replay("run.zip").reproduced
    """
    return recompute(unpack(Path(bundle)), progress)
