"""Pages and figures: of whatever a verb gave back and, as `store.reports`, of what the store holds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeAlias, Unpack

import pandas as pd

from cellbasis.analysis.studies.result import Analysis
from cellbasis.analysis.studies.sheet import column_name, sheet_column
from cellbasis.api.data.datasets import Datasets
from cellbasis.api.design import DesignKeywords
from cellbasis.api.history.runs import RunFilterKeywords, Runs
from cellbasis.api.inputs import Names, Ref, RunId, tree_of
from cellbasis.api.studies.downstream import comparison
from cellbasis.api.studies.study_inputs import cautions_of, estimates_of
from cellbasis.api.verbs import Section, verb
from cellbasis.api.versions.basis import Bases
from cellbasis.api.versions.evaluations import Evaluations
from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.keywords import Meaning, spelt_out
from cellbasis.core.messages import InputError, Note, Option, Weight
from cellbasis.core.options import FIGURE_FORMATS
from cellbasis.core.records import Findings, Record, Summarised
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.output.files import save_bytes, save_files
from cellbasis.registry.runs import runs
from cellbasis.report import summaries
from cellbasis.report.wording import FigureKeywords, kind_title

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Report(Summarised):
    """Tables and notes that `html()`, `figures()` and `save(path)` turn into a page or pictures.

    Attributes:
        title: Its heading.
        record: How the findings were made.
        findings: The tables and notes.
        test: For a run, the comparison of its groups.
    """

    title: str
    record: dict[str, Any]
    findings: Findings
    test: Analysis | None = None

    @classmethod
    def of(cls, title: str, shown: Mapping[str, Any]) -> Self:
        """From a record that holds its tables and notes among its values."""
        inner = shown.get("findings") or Findings("record", {})
        tables = {name: part for name, part in shown.items() if isinstance(part, pd.DataFrame)}
        values = {name: part for name, part in shown.items() if name not in (*tables, "notes", "findings")}
        values = {name: part for name, part in values.items() if not isinstance(part, Basis)}
        return cls(title, values, Findings(inner.kind, inner.tables | tables, tuple(shown.get("notes", ()))))

    @classmethod
    def of_result(cls, made: object) -> "Report":
        """From whatever a verb gave."""
        match made:
            case Report():
                return made
            case Analysis():
                words = {"question": made.question, "methods": made.methods, "analysis_id": made.analysis_id}
                return cls(f"{kind_title(made)}: {made.question}", words, made)
            case Findings():
                number = made.table.attrs.get("evaluation_id") if made.tables else None
                return cls(kind_title(made), {"evaluation_id": number} if number else {}, made)
            case Deconvolution():
                return cls.of("", made.provenance | {"notes": made.notes})
            case pd.DataFrame():
                return cls.of("", {made.attrs.get("name", "table"): made, "notes": made.attrs.get("notes", ())})
        return cls.of("", made if isinstance(made, Mapping) else {})

    def html(self) -> str:
        """One page that needs no other file and no network."""
        from cellbasis.report.html import findings_report

        return findings_report(self.title, [self.findings, *filter(None, [self.test])], self.record)

    @spelt_out
    def figures(self, **look: Unpack[FigureKeywords]) -> "dict[str, Figure]":
        """Matplotlib figures by name, the main one first."""
        return figures(self, **look)

    @spelt_out
    def save(self, path: str | PathLike[str], **look: Unpack[FigureKeywords]) -> None:
        """Write the page; or, to a `.svg`, `.png` or `.pdf`, the main figure there and each other one beside it."""
        from cellbasis.report.figures import figure_files

        path = Path(path)
        if path.suffix.lower() in (".html", ".htm"):
            if look:
                raise InputError(Option(next(iter(look))), " is for a figure. End the name in .svg, .png or .pdf.")
            save_bytes(self.html().encode(), path)
            return
        if path.suffix.lower()[1:] not in FIGURE_FORMATS:
            raise InputError(f"A report cannot be saved as {path.name}. End its name in .html, .svg, .png or .pdf.")
        images = figure_files(self.findings, path, look)
        if not images:
            raise InputError(f"{self.title} has nothing to draw. Save it as .html.")
        save_files(images)

    def _summary(self) -> dict[str, Any]:
        return {"title": self.title, **self.findings.tables, "notes": self.findings.notes}


class Reports(Section):
    """Pages and figures of what the store holds."""

    @verb("report run", get="/runs/{run} /runs/{run}/grouped")
    def run(
        self, run: RunId, group: str | None = None, covariates: Names = (), **design: Unpack[DesignKeywords]
    ) -> Report:
        """Report on a run: composition, fit, flags and methods.

        Args:
            group: A column of the sheet. It divides the figures, and its groups are tested as by `compare`.

        Returns:
            The tables `estimates`, `cell_types`, `flags`, `marker_coverage` and any `intervals`.

        Example:
            >>> store.reports.run(1).save("run.html")
        """
        shown, result = Runs(self.store).show(run), Runs(self.store).result(run)
        record = Report.of("", shown).record
        record["median_fit_r"] = result.fit["fit_r"].dropna().median()
        record["flagged_samples"] = int(result.fit["fit_flags"].ne("").sum())
        basis = self.database.look_up(runs.load_basis, run)
        cautions = estimates_of(result, basis, pd.DataFrame(), (), cautions_of(basis, self.store)).cautions
        findings, test = summaries.run_findings(result, shown.warnings, cautions), None
        if group:
            if column_name(sheet := Runs(self.store).samples(run), group):
                findings = summaries.with_groups(findings, sheet_column(sheet, group))
            try:
                test = comparison(run, group, covariates, store=self.store, record=False, **design)
                record["methods"] = test.methods
            except InputError as error:
                untested = Note("untested", "The groups cannot be tested. {why}", Weight.WARNING, why=error.message)
                findings = replace(findings, notes=(*findings.notes, untested))
        return Report(f"Run {run}: {shown.cohort}", record, findings, test)

    @verb("report basis", get="/bases/{ref}", python_only="accuracy")
    def basis(self, ref: Ref, *, accuracy: bool = True) -> Report:
        """Report on a version of a matrix.

        Args:
            accuracy: Whether to score an extended version on the stored cohorts, which takes a moment.

        Returns:
            Its heatmap, markers, recipe and inputs.

        Example:
            >>> store.reports.basis("blood").save("blood.html")
        """
        named = Bases(self.store).load(ref)
        shown = Bases(self.store).show(named.ref, accuracy=accuracy)
        findings = summaries.basis_findings(named.basis)
        return Report.of(f"Matrix {named.ref}", {**shown, "markers": findings.table, "findings": findings})

    @verb("report diff", get="/bases/{before}/diff/{after}")
    def diff(self, before: str, after: str) -> Report:
        """Report on what differs between two versions.

        Args:
            before, after: The versions.

        Returns:
            The genes, cell types, values and datasets that differ.

        Example:
            >>> store.reports.diff("lab@1", "lab@2").save("diff.html")
        """
        findings = Bases(self.store).diff(before, after)
        refs = findings.table.set_index("property").loc["version"].to_dict()
        return Report(f"From {refs['before']} to {refs['after']}", refs, findings)

    @verb("report compare", get="/runs/{run}/compare/{other}")
    def compare(
        self,
        run: RunId,
        other: RunId,
        group: str | None = None,
        covariates: Names = (),
        *,
        same_samples: bool = False,
        **design: Unpack[DesignKeywords],
    ) -> Report:
        """Report on how two runs of the same samples differ.

        Args:
            group: A column of the sample sheet, whose groups are compared under both.
            same_samples: Pair samples by name even though their expression does not show them to be the same.

        Returns:
            The shift of each cell type, and with `group` what becomes of each finding.

        Example:
            >>> store.reports.compare(1, 2, "disease").save("runs.html")
        """
        findings = Runs(self.store).compare(
            run, other, group=group, covariates=covariates, same_samples=same_samples, **design
        )
        return Report(f"Run {run} against run {other}", {"run_id": run, "other": other, "group": group}, findings)

    @verb("report estimates", get="/estimates")
    def estimates(self, *, cell_type: str | None = None, **filters: Unpack[RunFilterKeywords]) -> Report:
        """Report on a cell type, a donor, a sample or a cohort across runs.

        Args:
            cell_type: One type, with all of its subsets counted in.

        Returns:
            The estimates, with each sample's donor and time, and notes on the runs that cannot answer.

        Example:
            >>> store.reports.estimates(cell_type="NK cell").save("nk.png")
        """
        if not (cell_type or any(filters.values())):
            raise InputError("Name a cell type, a donor, a sample or a cohort.")
        table = Runs(self.store).estimates(cell_type=cell_type, columns=("donor", "time"), **filters)
        table = table.drop(columns="time") if table["time"].isna().all() else table
        wanted = {name: value for name, value in {"cell_type": cell_type, **filters}.items() if value}
        return Report("Across runs", wanted, Findings("estimates", {"estimates": table}, tuple(table.attrs["notes"])))

    @verb("report evaluation", get="/evaluations/{evaluation}")
    def evaluation(self, evaluation: int) -> Report:
        """Report on a recorded evaluation.

        Args:
            evaluation: Its id.

        Returns:
            Its tables and figures.

        Example:
            >>> store.reports.evaluation(1).save("accuracy.html")
        """
        findings = Evaluations(self.store).get(evaluation)
        listed = Evaluations(self.store).list().set_index("id")
        record = listed.loc[evaluation].to_dict() if evaluation in listed.index else {}
        return Report(f"Evaluation {evaluation}: {kind_title(findings)}", record, findings)

    @verb("report dataset", get="/datasets/{name}")
    def dataset(self, name: str) -> Report:
        """Report on a sorted dataset.

        Args:
            name: A stored dataset.

        Returns:
            Its samples, and the cell type that each of its labels was given.

        Example:
            >>> store.reports.dataset("linsley").save("linsley.html")
        """
        shown = Datasets(self.store).show(name)
        labels = shown.samples.groupby(["label", "cell_type"], dropna=False).size().rename("n_samples")
        return Report.of(f"Dataset {name}", {"labels": labels.reset_index(), **shown})

    @verb("report gene", get="/gene")
    def gene(self, identifier: Annotated[str, Meaning(query="id")]) -> Report:
        """Report on one gene.

        Args:
            identifier: A symbol, or an Ensembl or Entrez id.

        Returns:
            Its expression across cell types and datasets.

        Example:
            >>> store.reports.gene("MS4A1").save("cd20.png")
        """
        values = Datasets(self.store).gene(identifier)
        symbol = values.attrs["gene"]
        return Report(symbol, {"gene": symbol}, summaries.gene_findings(values, tree_of(self.store)))

    @verb("report coverage", get="/coverage")
    def coverage(self) -> Report:
        """Report on where the sorted datasets are thin.

        Returns:
            Sorted samples by cell type, platform and disease.

        Example:
            >>> store.reports.coverage().save("coverage.html")
        """
        findings = summaries.coverage_findings(Datasets(self.store).samples(), tree_of(self.store))
        return Report("Coverage of the reference", {}, findings)


Result: TypeAlias = pd.DataFrame | Deconvolution | Basis | NamedBasis | Findings | Report | Record


@spelt_out
def figures(subject: Result, **look: Unpack[FigureKeywords]) -> "dict[str, Figure]":
    """Draw a result. It needs no store.

    Args:
        subject: The table of `deconvolve`, `compare` or `store.runs.estimates`; or any other result, or a matrix.

    Returns:
        Matplotlib figures by name, the main one first. There are none for a record that has nothing to draw.

    Example:
        >>> main, *others = cellbasis.figures(cellbasis.deconvolve("expression.tsv")).values()
        >>> main.savefig("cells.pdf")
    """
    from cellbasis.report.figures import figures as draw

    return draw(_findings(subject), look)


def _findings(subject: Result) -> Findings:
    match subject:
        case (Findings() as findings) | Report(findings=findings):
            return findings
        case Deconvolution():
            return summaries.run_findings(subject)
        case (Basis() as basis) | NamedBasis(basis=basis):
            return summaries.basis_findings(basis)
        case pd.DataFrame():
            return _table_findings(subject)
        case Mapping():
            parts = (subject.get(name) for name in ("findings", "estimates", "basis"))
            drawn = next((part for part in parts if isinstance(part, Findings | pd.DataFrame | Basis)), None)
            return Findings("record", {}) if drawn is None else _findings(drawn)
    raise InputError(f"A {type(subject).__name__} cannot be drawn. Give a result of cellbasis.")


def _table_findings(table: pd.DataFrame) -> Findings:
    if "fit_flags" in table and "cell_type" not in table:
        fit = table.loc[:, table.columns.str.startswith("fit_")].fillna({"fit_flags": ""})
        proportions = table.drop(columns=fit.columns).select_dtypes("number")
        coverage = pd.DataFrame(columns=["cell_type", "markers", "found"])
        is_absolute = bool(table.attrs.get("absolute"))
        return summaries.run_findings(Deconvolution(proportions, proportions, is_absolute, fit, coverage, Settings()))
    if {"run_id", "cell_type", "proportion"} <= set(table.columns):
        return Findings("estimates", {"estimates": table})
    if {"cell_type", "difference", "q"} <= set(table.columns):
        return Findings("comparison", {"differences": table})
    raise InputError("This table cannot be drawn. Give one from deconvolve, compare or the estimates of past runs.")
