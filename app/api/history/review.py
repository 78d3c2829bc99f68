"""Doing the lab's recorded analyses again under another matrix."""

from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

import pandas as pd

from cellbasis.analysis.studies import impact
from cellbasis.analysis.studies.differential import differential_expression
from cellbasis.analysis.studies.impact import Redone, against_record, review
from cellbasis.analysis.studies.result import Analysis
from cellbasis.api.handle import StoreHandle
from cellbasis.api.inputs import Stored, as_basis, as_cohort, tree_of
from cellbasis.api.studies.meta import member_names, meta
from cellbasis.api.studies.study_inputs import RecordedRun, design_of, estimates_of, load_run, prepared, run_input
from cellbasis.core.basis import NamedBasis
from cellbasis.core.errors import InputError, NotFoundError
from cellbasis.core.results import Deconvolution
from cellbasis.registry.data import run_sheets
from cellbasis.registry.runs import analyses, runs


def under(run: RecordedRun, named: NamedBasis, store: StoreHandle) -> Deconvolution:
    """A run's input estimated with another matrix."""
    expression = run_input(run.number, store)
    result = impact.rerun(expression, run.basis, run.result.settings, named.basis, tree_of(store), store.progress)
    return replace(result, provenance={"basis": named.name, "version": named.version})


@dataclass(frozen=True, eq=False)
class Reviewer:
    """`basis` is the matrix to try. With none, each analysis gets what its own matrix's name means today."""

    store: StoreHandle
    basis: NamedBasis | None
    reruns: dict[tuple[int, str], Deconvolution] = field(default_factory=dict)

    def review(self, run: int | None = None) -> Analysis:
        """The analyses of one run or of all, the labelled first. Of unlabelled ones that asked the same, the latest."""
        with self.store.database.read() as transaction:
            found = analyses.summaries(transaction, run, analyses.TESTS)
        found.sort(key=lambda summary: not summary["label"])
        latest = {(summary["kind"], str(summary["settings"]), summary["label"]): summary for summary in found}
        redone = []
        for done, summary in enumerate(latest.values()):
            self.store.progress("Analyses", done, len(latest))
            redone.append(self._redo(summary))
        if latest:
            self.store.progress("Analyses", len(latest), len(latest))
        return review(redone)

    def _redo(self, summary: dict[str, Any]) -> Redone:
        settings = summary["settings"]
        with self.store.database.read() as transaction:
            then = analyses.load(transaction, summary["analysis_id"])
        column = settings["design"]["group"] if then.kind != "meta" else ""
        redone = Redone(then, tuple(settings["runs"]), settings["basis"], column=column, label=summary["label"])
        try:
            name, versioned, _ = settings["basis"].partition("@")
            if not (self.basis or versioned):
                raise InputError("Its matrix was a file, which has no newer version.")
            named = self.basis or as_basis(Stored(name), self.store)
            notes = tuple(note for run in settings["runs"] for note in self._changes_since(run))
            if named.basis.content_hash == settings["basis_hash"] and not notes and not settings.get("cohorts"):
                conclusions = impact.conclusions(then.table, then.table)
            else:
                redo = {"comparison": self._comparison, "meta": self._meta, "differential": self._differential}
                conclusions = redo[then.kind](then, settings, named)
        except (InputError, NotFoundError) as error:
            return replace(redone, failure=_cause(error))
        return replace(redone, after=named.ref, conclusions=conclusions, notes=notes)

    def _changes_since(self, run: int) -> tuple[str, ...]:
        with self.store.database.read() as transaction:
            erased = [f"Samples have been erased from run {run}."] * bool(runs.row(transaction, run)["n_erased"])
            return (*run_sheets.today(transaction, run).notes, *erased)

    def _rerun(self, run: RecordedRun, named: NamedBasis) -> Deconvolution:
        key = (run.number, named.basis.content_hash)
        if key not in self.reruns:
            same = named.basis.content_hash == run.basis_hash
            self.reruns[key] = run.result if same else under(run, named, self.store)
        return self.reruns[key]

    def _comparison(self, then: Analysis, settings: dict[str, Any], named: NamedBasis) -> pd.DataFrame:
        run, design = load_run(settings["runs"][0], self.store), settings["design"]
        options = {"samples": _given_sheet(then.tables["sheet"]), "level": settings["level"]}
        before, after = (
            prepared(estimates_of(result, basis, run.sheet), self.store, options)
            for result, basis in ((run.result, run.basis), (self._rerun(run, named), named.basis))
        )
        found = impact.compare_estimates(before, after, tree_of(self.store), design_of(design))
        return against_record(then.table, found.tables["conclusions"], design["group"])

    def _meta(self, then: Analysis, settings: dict[str, Any], named: NamedBasis) -> pd.DataFrame:
        inputs, added = [*settings["runs"], *settings["cohorts"]], then.tables["sheet"]
        sheets = [
            _given_sheet(added[added["cohort"] == name].drop(columns="cohort"))
            for name in member_names(inputs, self.store)
        ]
        basis = Stored(named.ref) if named.version else named.basis
        now = meta(
            inputs,
            **settings["design"] | {"contrast": " against ".join(then.table.loc[0, ["group", "reference"]])},
            store=self.store,
            basis=basis,
            samples=sheets,
            level=settings["level"],
            record=False,
        )
        before = then.table.replace({"cell_type": settings["cell_types"]})
        after = now.table.replace({"cell_type": named.basis.cell_types})
        return impact.conclusions(before.drop(columns="difference"), after)

    def _differential(self, then: Analysis, settings: dict[str, Any], named: NamedBasis) -> pd.DataFrame:
        run, design = load_run(settings["runs"][0], self.store), settings["design"]
        if settings.get("cohorts"):
            expression = as_cohort(Stored(settings["cohorts"][0]), self.store).expression
        elif settings.get("genes_of_run"):
            expression = run_input(run.number, self.store)
        else:
            raise InputError("Its genes came from a file that the store does not hold.")
        estimates = estimates_of(self._rerun(run, named), named.basis, run.sheet)
        estimates = estimates.with_sheet(expression.samples) if settings.get("cohorts") else estimates
        now = differential_expression(
            expression,
            prepared(estimates, self.store, {"samples": _given_sheet(then.tables["sheet"])}),
            design_of(design),
            tree_of(self.store),
            settings["level"],
            settings["by_cell_type"],
        )
        # An older record holds only the leading genes, and the others were not significant.
        keys = [key for key in impact.KEYS if key in now.table]
        before = now.table[keys].merge(then.table.astype(now.table[keys].dtypes), "outer")
        return impact.conclusions(before, now.table, design["group"])


def _given_sheet(added: pd.DataFrame) -> pd.DataFrame | None:
    return added.dropna(axis=1, how="all") if len(added) else None


def _cause(error: InputError | NotFoundError) -> str:
    """A record holds the cause of a failure, and none of its cures."""
    text = "".join(takewhile(lambda part: isinstance(part, str), error.message.parts))  # type: ignore[arg-type]
    return text[: text.rfind(". ") + 1] if error.cures else text
