"""The verbs of `store.runs` that ask what another matrix would change, and that find recorded analyses."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any, Unpack

import pandas as pd

from cellbasis.analysis.studies import impact
from cellbasis.analysis.studies.design import Design
from cellbasis.analysis.studies.differential import differential_expression
from cellbasis.analysis.studies.overlap import namesakes_agree
from cellbasis.analysis.studies.result import Analysis
from cellbasis.api.design import DesignKeywords
from cellbasis.api.history.labels import Labels
from cellbasis.api.inputs import BasisSource, as_basis, as_cohort, tree_of
from cellbasis.api.recording import Recorder
from cellbasis.api.studies.meta import members_of, meta
from cellbasis.api.studies.study_inputs import RecordedRun, design_of, estimates_of, load_run, prepared, run_input
from cellbasis.api.verbs import Stored, StoreHandle, verb
from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.messages import InputError, Note, NotFoundError, Option
from cellbasis.core.results import Deconvolution
from cellbasis.registry.runs import analyses, runs, sheets

WITHOUT_GROUP = ("samples", "level", "labels")


class ImpactVerbs(Labels):
    @verb(
        "runs impact",
        arguments="run",
        doing="Trying another matrix on {}",
        post="/runs/{run}/impact /impact",
        page="analyses/{analysis_id}",
    )
    def impact(
        self,
        run: int | None = None,
        basis: BasisSource | None = None,
        *,
        group: str | None = None,
        covariates: str | Sequence[str] = (),
        record: bool = True,
        **options: Unpack[DesignKeywords],
    ) -> Analysis:
        """Say which findings another matrix would change.

        Args:
            run: The run to estimate again. With none, every recorded analysis is done again.
            basis: The matrix to try. Default: what the name of the one that was used means today.
            group: A column of the sheet to test under both matrices, as `compare` does. Default: the run's recorded
                analyses.
            record: Whether to record the answer. No run is recorded.

        Returns:
            For a run, `shifts`, `samples`, and `conclusions` with a group or `findings` without. For all, `findings`
            and `analyses`.

        Example:
            >>> store.runs.impact(basis="lab@latest").answer
        """
        design = _design(run is not None, group, {**options, "covariates": covariates})
        recorder = Recorder(self.store if record else None)
        named = None if basis is None else as_basis(basis, self.store)
        if run is None:
            found = Reviewer(self.store, named).review()
            listed = ", ".join(found.tables["analyses"]["runs"]).split(", ")
            numbers = sorted({int(number) for number in listed if number})
            asked = {"runs": numbers, "basis": named and named.ref}
            return recorder.analysis(found, asked) if len(found.tables["analyses"]) else found

        then = load_run(run, self.store)
        if named is None and then.result.provenance["version"] is None:
            raise InputError(f"Run {run} used a file as its basis. Name the one to try with ", Option("basis"), ".")
        named = named or as_basis(Stored(then.result.provenance["basis"]), self.store)
        reviewer = Reviewer(self.store, named)
        found = _contrast(self.store, then, reviewer.estimate(then, named), named.basis, options, design)
        if group is None and len((reviewed := reviewer.review(run)).tables["analyses"]):
            found = replace(found, tables=found.tables | reviewed.tables, notes=(*reviewed.notes, *found.notes))
        settings = {"runs": [run], "basis": named.ref, "level": options.get("level")}
        return recorder.analysis(found, settings | {"design": design and asdict(design)})

    @verb("runs compare")
    def compare(
        self,
        run: int,
        other: int,
        *,
        group: str | None = None,
        covariates: str | Sequence[str] = (),
        same_samples: bool = False,
        **options: Unpack[DesignKeywords],
    ) -> Analysis:
        """Compare two runs, on the samples that they share.

        Args:
            run: The run that counts as before. Its sheet is used for both.
            other: The run that counts as after.
            group: A column of the sheet to test in both runs.
            same_samples: Pair samples by name even though their expression does not show them to be the same.

        Returns:
            `shifts`, `samples` and, with a group, `conclusions`.

        Example:
            >>> store.runs.compare(1, 2, group="disease").answer
        """
        design = _design(True, group, {**options, "covariates": covariates})
        with self.database.read() as transaction:
            result, basis = runs.load_result(transaction, other), runs.load_basis(transaction, other)
            one_input = len({runs.row(transaction, number)["matrix_id"] for number in (run, other)}) == 1
            inputs = [] if one_input or same_samples else [runs.load_input(transaction, n) for n in (run, other)]
        if inputs and inputs[0].values.columns.isin(inputs[1].values.columns).any() and not namesakes_agree(*inputs):
            raise InputError(
                f"Runs {run} and {other} share sample names, but their expression shows different samples, so they "
                "cannot be paired. If they are the same samples, say so with ",
                Option("same_samples"),
                ".",
            )
        return _contrast(self.store, load_run(run, self.store), result, basis, options, design)

    @verb("runs analyses", arguments="run", get="/analyses", label="Findings", form="analyses")
    def analyses(self, run: int | None = None, *, search: str = "", retracted: bool = False) -> pd.DataFrame:
        """List the recorded analyses and their answers.

        They are comparisons, meta-analyses, tests of genes and impacts.

        Args:
            run: Only those that used this run.
            search: Words of its label, cohorts, matrix, question or answer.
            retracted: Those that are retracted, or whose runs are, too.

        Returns:
            A row for each, with its `analysis_id`, `question` and `answer`.

        Example:
            >>> store.runs.analyses(1)
        """
        with self.database.read() as transaction:
            if run is not None:
                runs.summary(transaction, run)
            return analyses.listed(transaction, run, search, retracted)

    @verb("runs analysis", get="/analyses/{analysis}", logs={"analyse": "Analysed"})
    def analysis(self, analysis: int) -> Analysis:
        """Give a recorded analysis again.

        Args:
            analysis: Its id.

        Returns:
            Its tables, notes and methods paragraph.

        Example:
            >>> store.runs.analysis(1).methods
        """
        return self.database.look_up(analyses.load, analysis)


class Reviewer:
    """Does recorded analyses again under `basis`. With none, each gets what its own matrix's name means today."""

    def __init__(self, store: StoreHandle, basis: NamedBasis | None) -> None:
        self.store, self.basis = copy(store), basis
        self._done = self.store.reruns = defaultdict[int | str, dict[str, Deconvolution]](dict)
        self._run = lru_cache(maxsize=8)(partial(load_run, store=store))
        self._estimates: dict[tuple[int, str], Deconvolution] = {}

    def estimate(self, run: RecordedRun, named: NamedBasis) -> Deconvolution:
        """A run's input under another matrix, which the analyses of that run then use."""
        expression, tree = run_input(run.number, self.store), tree_of(self.store)
        settings, done = run.result.settings, self._done[run.number]
        result = impact.rerun(expression, run.basis, settings, named.basis, tree, self.store.progress, done)
        result = replace(result, provenance={"basis": named.name, "version": named.version})
        return self._estimates.setdefault((run.number, named.basis.content_hash), result)

    def review(self, run: int | None = None) -> Analysis:
        """The analyses of one run or of all, the labelled first. Of unlabelled ones that asked the same, the latest."""
        found = self.store.database.look_up(analyses.summaries, run, analyses.TESTS)
        found.sort(key=lambda summary: not summary["label"])
        latest = {(summary["kind"], str(summary["settings"]), summary["label"]): summary for summary in found}
        redone = []
        for done, summary in enumerate(latest.values()):
            self.store.progress("Analyses", done, len(latest))
            redone.append(self._redo(summary))
        if latest:
            self.store.progress("Analyses", len(latest), len(latest))
        return impact.review(redone)

    def _redo(self, summary: dict[str, Any]) -> impact.Redone:
        settings = summary["settings"]
        then = self.store.database.look_up(analyses.load, summary["analysis_id"])
        column = settings["design"]["group"] if then.kind != "meta" else ""
        redone = impact.Redone(then, tuple(settings["runs"]), settings["basis"], column=column, label=summary["label"])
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
            notes, is_erased = sheets.sheet_today(transaction, run).notes, runs.row(transaction, run)["n_erased"]
        return (*notes, Note("erased", "Samples have been erased from run {run}.", run=run)) if is_erased else notes

    def _rerun(self, run: RecordedRun, named: NamedBasis) -> Deconvolution:
        if known := self._estimates.get((run.number, named.basis.content_hash)):
            return known
        return run.result if named.basis.content_hash == run.basis_hash else self.estimate(run, named)

    def _comparison(self, then: Analysis, settings: dict[str, Any], named: NamedBasis) -> pd.DataFrame:
        run, design = self._run(settings["runs"][0]), settings["design"]
        options = {"samples": _given_sheet(then.tables["sheet"]), "level": settings["level"]}
        found = _contrast(self.store, run, self._rerun(run, named), named.basis, options, design_of(design))
        return impact.against_record(then.table, found.tables["conclusions"], design["group"])

    def _meta(self, then: Analysis, settings: dict[str, Any], named: NamedBasis) -> pd.DataFrame:
        inputs, added = [*settings["runs"], *settings["cohorts"]], then.tables["sheet"]
        members = members_of(inputs, self.store) if len(added) else []  # which reads every input
        sheets = [_given_sheet(added[added["cohort"] == each.name].drop(columns="cohort")) for each in members]
        basis = Stored(named.ref) if named.version else named.basis
        now = meta(
            inputs,
            **settings["design"] | {"contrast": " against ".join(then.table.loc[0, ["group", "reference"]])},
            store=self.store,
            basis=basis,
            samples=sheets or None,
            level=settings["level"],
            record=False,
        )
        before = then.table.replace({"cell_type": settings["cell_types"]})
        after = now.table.replace({"cell_type": named.basis.cell_types})
        return impact.conclusions(before.drop(columns="difference"), after)

    def _differential(self, then: Analysis, settings: dict[str, Any], named: NamedBasis) -> pd.DataFrame:
        run, design = self._run(settings["runs"][0]), settings["design"]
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


def _contrast(
    store: StoreHandle,
    then: RecordedRun,
    result: Deconvolution,
    basis: Basis,
    options: Mapping[str, Any],
    design: Design | None,
) -> Analysis:
    """A run beside other estimates of its samples."""
    before, after = (
        prepared(estimates_of(*side, then.sheet, then.notes), store, options)
        for side in ((then.result, then.basis), (result, basis))
    )
    found = impact.compare_estimates(before, after, tree_of(store), design)
    question = f"{then.result.basis_ref} to {result.basis_ref}: {found.question}"
    return replace(found, notes=(*found.notes, *impact.run_notes(then.result, result)), question=question)


def _design(has_run: bool, group: str | None, options: Mapping[str, Any]) -> Design | None:
    given = [name for name, value in options.items() if name in WITHOUT_GROUP and value is not None]
    design = [name for name, value in options.items() if name not in WITHOUT_GROUP and value and value != "logit"]
    if not has_run and (group or given or design):
        raise InputError("Recorded analyses keep their own designs. Name a run to test another.")
    if design and not group:
        raise InputError(Option(design[0]), " is part of a design. Name its groups with ", Option("group"), ".")
    return design_of(options, group=group) if group else None
