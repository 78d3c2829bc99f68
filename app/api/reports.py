"""`store.reports`: what the store holds, as HTML files and figures."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import pandas as pd

from cellbasis.api.data.datasets import Datasets
from cellbasis.api.handle import Section
from cellbasis.api.history.runs import Runs
from cellbasis.api.inputs import tree_of
from cellbasis.api.options.filters import RunFilterKeywords
from cellbasis.api.studies.study_inputs import estimates_of
from cellbasis.api.versions.basis import Bases
from cellbasis.api.versions.evaluations import Evaluations
from cellbasis.core.errors import InputError
from cellbasis.core.keywords import spelt_out
from cellbasis.core.options import FIGURE_FORMATS
from cellbasis.core.records import Findings, Summarised
from cellbasis.output.files import save_bytes, save_files
from cellbasis.registry.runs import runs
from cellbasis.report import summaries
from cellbasis.report.headings import kind_title

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Report(Summarised):
    """Tables and notes that `html()`, `figures()` and `save(path)` turn into a page or pictures.

    Attributes:
        title: Its heading.
        record: How the findings were made.
        findings: The tables and notes.
    """

    title: str
    record: dict[str, Any]
    findings: Findings

    @classmethod
    def of(cls, title: str, shown: Mapping[str, Any]) -> Self:
        """From a record that holds its tables and notes among its values."""
        inner = shown.get("findings") or Findings("record", {})
        tables = {name: part for name, part in shown.items() if isinstance(part, pd.DataFrame)}
        values = {name: part for name, part in shown.items() if name not in (*tables, "notes", "findings")}
        return cls(title, values, Findings(inner.kind, inner.tables | tables, tuple(shown.get("notes", ()))))

    def html(self) -> str:
        """One page that needs no other file and no network."""
        from cellbasis.report.html import findings_report

        return findings_report(self.title, [self.findings], self.record)

    def figures(self) -> "dict[str, Figure]":
        """Matplotlib figures by name, the main one first."""
        from cellbasis.report.figures import figures

        return figures(self.findings)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page; or, to a `.svg`, `.png` or `.pdf`, the main figure there and each other one beside it."""
        from cellbasis.report.figures import figure_files

        path = Path(path)
        if path.suffix.lower() in (".html", ".htm"):
            save_bytes(self.html().encode(), path)
            return
        if path.suffix.lower()[1:] not in FIGURE_FORMATS:
            raise InputError(f"A report cannot be saved as {path.name}. End its name in .html, .svg, .png or .pdf.")
        images = figure_files(self.findings, path)
        if not images:
            raise InputError(f"{self.title} has nothing to draw. Save it as .html.")
        save_files(images)

    def _summary(self) -> dict[str, Any]:
        return {"title": self.title, **self.findings.tables, "notes": self.findings.notes}


class Reports(Section):
    """Pages and figures of what the store holds."""

    def run(self, run: int) -> Report:
        """Report on a run.

        Args:
            run: Its id.

        Returns:
            Its composition, fit, flags and methods paragraph.

        Example:
            >>> store.reports.run(1).save("run.html")
        """
        shown, result = Runs(self.store).show(run), Runs(self.store).result(run)
        record = Report.of("", shown).record
        record["median_fit_r"] = result.fit["fit_r"].dropna().median()
        record["flagged_samples"] = int(result.fit["fit_flags"].ne("").sum())
        with self.database.read() as transaction:
            basis = runs.load_basis(transaction, run)
        untrusted = estimates_of(result, basis, pd.DataFrame()).cautions
        return Report(f"Run {run}: {shown.cohort}", record, summaries.run_findings(result, shown.warnings, untrusted))

    def basis(self, ref: str, *, accuracy: bool = True) -> Report:
        """Report on a version of a matrix.

        Args:
            ref: `name`, `name@3` or `name@alias`.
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

    def compare(self, run: int, other: int, group: str | None = None) -> Report:
        """Report on how two runs of the same samples differ.

        Args:
            run, other: Their ids.
            group: A column of the sample sheet, whose groups are compared under both.

        Returns:
            The shift of each cell type, and with `group` what becomes of each finding.

        Example:
            >>> store.reports.compare(1, 2, "disease").save("runs.html")
        """
        findings = Runs(self.store).compare(run, other, group=group)
        return Report(f"Run {run} against run {other}", {"run_id": run, "other": other, "group": group}, findings)

    @spelt_out
    def estimates(self, *, cell_type: str | None = None, **filters: Unpack[RunFilterKeywords]) -> Report:
        """Report on a cell type, a donor, a sample or a cohort across runs.

        Args:
            cell_type: One type, with all of its subsets counted in.

        Returns:
            The estimates, with each sample's donor, and notes on the runs that cannot answer.

        Example:
            >>> store.reports.estimates(cell_type="NK cell").save("nk.png")
        """
        if not (cell_type or any(filters.values())):
            raise InputError("Name a cell type, a donor, a sample or a cohort.")
        table = Runs(self.store).estimates(cell_type=cell_type, columns="donor", **filters)
        wanted = {name: value for name, value in {"cell_type": cell_type, **filters}.items() if value}
        return Report("Across runs", wanted, Findings("estimates", {"estimates": table}, tuple(table.attrs["notes"])))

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

    def gene(self, identifier: str) -> Report:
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

    def coverage(self) -> Report:
        """Report on where the sorted datasets are thin.

        Returns:
            Sorted samples by cell type, platform and disease.

        Example:
            >>> store.reports.coverage().save("coverage.html")
        """
        findings = summaries.coverage_findings(Datasets(self.store).samples(), tree_of(self.store))
        return Report("Coverage of the reference", {}, findings)
