"""Putting analyses and evaluations on record, unless samples were erased while they were being computed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from cellbasis.analysis.evaluation.wording import headline
from cellbasis.analysis.studies.result import Analysis
from cellbasis.api.verbs import StoreHandle, guarded
from cellbasis.core.messages import Note, StoreError, Weight, as_note
from cellbasis.core.records import Findings


class Recorder:
    """Make it before the inputs are read."""

    def __init__(self, store: StoreHandle | None) -> None:
        self._store = store and guarded(store)

    def analysis(
        self, analysis: Analysis, settings: dict[str, Any], stored_tables: Mapping[str, pd.DataFrame] | None = None
    ) -> Analysis:
        """The analysis with its id. `stored_tables` go on record beside its own, or in their place."""
        if self._store is None:
            return analysis
        try:
            number = _record(self._store, analysis, settings, stored_tables or {})
        except StoreError as error:  # someone who may only read the store still gets the answer
            note = Note("not_recorded", "The analysis was not recorded. {error}", Weight.WARNING, error=error.message)
            return replace(analysis, notes=(*analysis.notes, note))
        note = Note("recorded", "Recorded as analysis {number}.", number=number)
        return replace(analysis, notes=(*analysis.notes, note), analysis_id=number)

    def evaluation(self, findings: Findings, settings: dict[str, Any]) -> Findings:
        """The findings under their headline, on record if there is a store. Their table's `attrs` then hold the id."""
        notes = tuple(dict.fromkeys(findings.notes))
        if (answer := headline(findings)) and answer not in notes:
            notes = (as_note(answer, Weight.ANSWER), *notes)
        note = Note("not_recorded", "The evaluation was not recorded: there is no store.")
        if self._store:
            number = _record(self._store, replace(findings, notes=notes), settings, {})
            findings.table.attrs["evaluation_id"] = number
            note = Note("recorded", "Recorded as evaluation {number}.", number=number)
        return replace(findings, notes=(*notes, note))


def _record(store: StoreHandle, findings: Findings, settings: dict[str, Any], more: Mapping[str, pd.DataFrame]) -> int:
    from cellbasis.registry.runs import analyses

    if store.before_recording:
        store.before_recording(findings)
    with store.database.write() as transaction:
        return analyses.record(transaction, replace(findings, tables={**findings.tables, **more}), settings)
