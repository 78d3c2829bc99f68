"""`store.evaluations`: the evaluations on record."""

from collections.abc import Mapping

import pandas as pd

from cellbasis.api.verbs import Section, verb
from cellbasis.core.records import Findings
from cellbasis.registry.runs import analyses


class Evaluations(Section):
    def record(self, findings: Findings, settings: Mapping[str, object]) -> int:
        """Put findings on record.

        Args:
            findings: The tables and notes to keep.
            settings: What gave them, as values that JSON can hold.

        Returns:
            The evaluation's id.

        Example:
            >>> store.evaluations.record(findings, {"cohorts": ["hoek"]})
        """
        with self.database.write() as transaction:
            analyses.refuse_erased(transaction, findings, dict(settings))
            return analyses.record(transaction, findings, dict(settings))

    @verb("evaluate show", logs={"evaluate": "Evaluated"})
    def get(self, evaluation: int) -> Findings:
        """Give a recorded evaluation again.

        Args:
            evaluation: Its id.

        Returns:
            Its tables and notes.

        Example:
            >>> store.evaluations.get(1).table
        """
        return self.database.look_up(analyses.load_evaluation, evaluation)

    @verb("evaluate list", get="/evaluations", label="Evaluations")
    def list(self) -> pd.DataFrame:
        """List the recorded evaluations and analyses, oldest first.

        Returns:
            A row for each, with its `id`, `kind` and `settings`.

        Example:
            >>> store.evaluations.list()
        """
        return self.database.look_up(analyses.evaluations)
