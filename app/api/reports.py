"""`store.reports`: what the store holds, as HTML files and figures."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from cellbasis.api.basis import Bases
from cellbasis.api.datasets import Datasets
from cellbasis.api.evaluations import Evaluations
from cellbasis.api.handle import Section
from cellbasis.api.inputs import tree_of
from cellbasis.api.runs import Runs
from cellbasis.core.basis import Basis
from cellbasis.core.errors import InputError
from cellbasis.core.options import FIGURE_FORMATS
from cellbasis.core.records import Findings
from cellbasis.core.results import Deconvolution
from cellbasis.output.files import save_bytes
from cellbasis.report import summaries

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Report:
    """Tables and notes, with the `record` of how they were made."""

    title: str
    record: dict[str, Any]
    findings: Findings

    @classmethod
    def of(cls, title: str, shown: dict[str, Any]) -> Self:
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
        return figures(self.findings)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page; or, to a `.svg` or `.png`, the main figure there and each other one beside it."""
        from cellbasis.report.figures import figure_files

        path = Path(path)
        if path.suffix.lower() in (".html", ".htm"):
            save_bytes(self.html().encode(), path)
        elif path.suffix.lower()[1:] not in FIGURE_FORMATS:
            raise InputError(f"A report cannot be saved as {path.name}. End its name in .html, .svg, .png or .pdf.")
        elif not (images := figure_files(self.findings, path)):
            raise InputError(f"{self.title} has nothing to draw. Save it as .html.")
        else:
            for place, image in images.items():
                save_bytes(image, place)


def figures(subject: Deconvolution | Basis | Findings) -> "dict[str, Figure]":
    """Matplotlib figures by name, the main one first, of a result, a matrix or any findings. It needs no store."""
    from cellbasis.report import figures as drawing

    if isinstance(subject, Deconvolution):
        subject = summaries.run_findings(subject)
    elif isinstance(subject, Basis):
        subject = summaries.basis_findings(subject)
    return drawing.figures(subject)


class Reports(Section):
    def run(self, run: int) -> Report:
        """A run's composition, fit, flags and methods paragraph."""
        record, result = Report.of("", Runs(self.store).show(run)).record, Runs(self.store).result(run)
        record["median_fit_r"] = result.fit["fit_r"].dropna().median()
        record["flagged_samples"] = int(result.fit["fit_flags"].ne("").sum())
        return Report(f"Run {run}: {record['cohort']}", record, summaries.run_findings(result))

    def basis(self, ref: str) -> Report:
        """A version's heatmap, markers, recipe and inputs."""
        named = Bases(self.store).load(ref)
        shown, findings = Bases(self.store).show(named.ref), summaries.basis_findings(named.basis)
        return Report.of(f"Matrix {named.ref}", shown | {"markers": findings.table, "findings": findings})

    def diff(self, before: str, after: str) -> Report:
        """What differs between two versions."""
        findings = Bases(self.store).diff(before, after)
        refs = findings.table.set_index("property").loc["version"].to_dict()
        return Report(f"From {refs['before']} to {refs['after']}", refs, findings)

    def compare(self, run: int, other: int, group: str | None = None) -> Report:
        """How estimates, and with `group` conclusions, differ between two runs."""
        findings = Runs(self.store).compare(run, other, group=group)
        return Report(f"Run {run} against run {other}", {"run_id": run, "other": other, "group": group}, findings)

    def estimates(self, **wanted: str) -> Report:
        """A donor's or a cell type's estimates across runs. Takes the keywords of `store.runs.estimates`."""
        if not wanted.keys() & {"cell_type", "donor", "sample", "cohort"}:
            raise InputError("Name a cell type, a donor, a sample or a cohort.")
        findings = Findings("estimates", {"estimates": Runs(self.store).estimates(**wanted)})
        return Report("Across runs", dict(wanted), findings)

    def evaluation(self, evaluation: int) -> Report:
        """A recorded evaluation."""
        findings = Evaluations(self.store).get(evaluation)
        record = Evaluations(self.store).list().set_index("id").loc[evaluation].to_dict()
        return Report(f"Evaluation {evaluation}: {findings.kind}", record, findings)

    def dataset(self, name: str) -> Report:
        """A dataset's samples, and the cell type that each of its labels was given."""
        shown = Datasets(self.store).show(name)
        labels = shown["samples"].groupby(["label", "cell_type"], dropna=False).size().rename("n_samples")
        return Report.of(f"Dataset {name}", {"labels": labels.reset_index()} | shown)

    def gene(self, identifier: str) -> Report:
        """A gene's expression across cell types and datasets, by symbol, Ensembl or Entrez id."""
        values = Datasets(self.store).gene(identifier)
        symbol = values.attrs["gene"]
        return Report(symbol, {"gene": symbol}, summaries.gene_findings(values, tree_of(self.store)))

    def coverage(self) -> Report:
        """Sorted samples by cell type, platform and disease, and where they are few."""
        findings = summaries.coverage_findings(Datasets(self.store).samples(), tree_of(self.store))
        return Report("Coverage of the reference", {}, findings)
