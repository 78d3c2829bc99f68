"""The verbs of `store.runs` that ask what another matrix would change, and that find recorded analyses."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Unpack

import pandas as pd

from cellbasis.analysis.studies.result import Analysis
from cellbasis.api.design import DesignKeywords
from cellbasis.api.history.labels import Labels
from cellbasis.api.inputs import BasisSource, Stored, as_basis, tree_of
from cellbasis.api.verbs import verb
from cellbasis.core.basis import Basis
from cellbasis.core.errors import InputError
from cellbasis.core.messages import Option
from cellbasis.core.results import Deconvolution
from cellbasis.registry.runs import analyses, runs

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
        from cellbasis.api.history import review
        from cellbasis.api.recording import Recorder
        from cellbasis.api.studies import study_inputs

        _require_group(run is not None, group, {**options, "covariates": covariates})
        recorder = Recorder(self.store if record else None)
        named = None if basis is None else as_basis(basis, self.store)
        if run is None:
            found = review.Reviewer(self.store, named).review()
            listed = ", ".join(found.tables["analyses"]["runs"]).split(", ")
            settings: dict[str, Any] = {
                "runs": sorted({int(number) for number in listed if number}),
                "basis": named and named.ref,
            }
            return recorder.analysis(found, settings) if len(found.tables["analyses"]) else found

        then = study_inputs.load_run(run, self.store)
        if named is None and then.result.provenance["version"] is None:
            raise InputError(f"Run {run} used a file as its basis. Name the one to try with ", Option("basis"), ".")
        named = named or as_basis(Stored(then.result.provenance["basis"]), self.store)
        now = review.under(then, named, self.store)
        found = self._contrast(run, now, named.basis, group, covariates, options)
        if group is None:
            reviewed = review.Reviewer(self.store, named, {(run, named.basis.content_hash): now}).review(run)
            if len(reviewed.tables["analyses"]):
                found = replace(found, tables=found.tables | reviewed.tables, notes=(*reviewed.notes, *found.notes))
        design = group and asdict(study_inputs.design_of(options, group=group, covariates=covariates))
        settings = {"runs": [run], "basis": named.ref, "level": options.get("level"), "design": design}
        return recorder.analysis(found, settings)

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
        from cellbasis.analysis.studies.overlap import namesakes_agree

        _require_group(True, group, {**options, "covariates": covariates})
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
        return self._contrast(run, result, basis, group, covariates, options)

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
        with self.database.read() as transaction:
            return analyses.load(transaction, analysis)

    def _contrast(
        self,
        run: int,
        result: Deconvolution,
        basis: Basis,
        group: str | None,
        covariates: str | Sequence[str],
        options: DesignKeywords,
    ) -> Analysis:
        from cellbasis.analysis.studies.impact import compare_estimates, run_notes
        from cellbasis.api.studies.study_inputs import design_of, estimates_of, load_run, prepared

        then = load_run(run, self.store)
        before, after = (
            prepared(estimates_of(*side, then.sheet, then.notes), self.store, options)
            for side in ((then.result, then.basis), (result, basis))
        )
        design = design_of(options, group=group, covariates=covariates) if group else None
        found = compare_estimates(before, after, tree_of(self.store), design)
        question = f"{then.result.basis_ref} to {result.basis_ref}: {found.question}"
        return replace(found, notes=(*found.notes, *run_notes(then.result, result)), question=question)


def _require_group(has_run: bool, group: str | None, options: Mapping[str, Any]) -> None:
    given = [name for name, value in options.items() if name in WITHOUT_GROUP and value is not None]
    design = [name for name, value in options.items() if name not in WITHOUT_GROUP and value and value != "logit"]
    if not has_run and (group or given or design):
        raise InputError("Recorded analyses keep their own designs. Name a run to test another.")
    if design and not group:
        raise InputError(Option(design[0]), " is part of a design. Name its groups with ", Option("group"), ".")
