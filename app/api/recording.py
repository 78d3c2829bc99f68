"""Putting analyses and evaluations on record, unless samples were erased while they were being computed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from cellbasis.analysis.evaluation.wording import headline
from cellbasis.analysis.studies.result import Analysis
from cellbasis.api.handle import StoreHandle
from cellbasis.core.errors import ConflictError, StoreError
from cellbasis.core.notes import Weight, as_note
from cellbasis.core.records import Findings

if TYPE_CHECKING:
    from cellbasis.registry.store.database import Transaction


class Recorder:
    """Make it before the inputs are read. Work holds no lock, so an erasure cannot reach what it has in memory."""

    def __init__(self, store: StoreHandle | None) -> None:
        self._store, self._erasures = store, 0
        if store is not None:
            from cellbasis.registry.store import log

            with store.database.read() as transaction:
                self._erasures = log.count_erasures(transaction)

    def analysis(
        self, analysis: Analysis, settings: dict[str, Any], stored_tables: Mapping[str, pd.DataFrame] | None = None
    ) -> Analysis:
        """The analysis with its id. `stored_tables` go on record beside its own, or in their place."""
        if self._store is None:
            return analysis
        from cellbasis.registry.runs import analyses

        if self._store.before_recording:
            self._store.before_recording(analysis)
        tables = analysis.tables | dict(stored_tables or {})
        try:
            with self._writing(self._store) as transaction:
                number = analyses.record(transaction, replace(analysis, tables=tables), settings)
        except StoreError as error:  # someone who may only read the store still gets the answer
            return replace(analysis, notes=(*analysis.notes, f"The analysis was not recorded. {error}"))
        return replace(analysis, notes=(*analysis.notes, f"Recorded as analysis {number}."), analysis_id=number)

    def evaluation(self, findings: Findings, settings: dict[str, Any]) -> Findings:
        """The findings under their headline, on record if there is a store. Their table's `attrs` then hold the id."""
        notes = findings.notes
        if (answer := headline(findings)) and answer not in notes:
            notes = (as_note(answer, Weight.ANSWER), *notes)
        notes = tuple(dict.fromkeys(notes))
        if self._store is None:
            return replace(findings, notes=(*notes, "The evaluation was not recorded: there is no store."))
        from cellbasis.registry.runs import evaluations

        if self._store.before_recording:
            self._store.before_recording(findings)
        with self._writing(self._store) as transaction:
            number = evaluations.record(transaction, replace(findings, notes=notes), settings)
        findings.table.attrs["evaluation_id"] = number
        return replace(findings, notes=(*notes, f"Recorded as evaluation {number}."))

    @contextmanager
    def _writing(self, store: StoreHandle) -> Iterator["Transaction"]:
        from cellbasis.registry.store import log

        with store.database.write() as transaction:
            if log.count_erasures(transaction) != self._erasures:
                raise ConflictError("Somebody else has just erased samples, which this result may hold. Try again.")
            yield transaction
