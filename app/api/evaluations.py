"""`store.evaluations`: evaluations on record."""

from typing import Any

import pandas as pd

from cellbasis.api.handle import Section
from cellbasis.core.records import Findings
from cellbasis.registry.runs import evaluations


class Evaluations(Section):
    def record(self, findings: Findings, settings: dict[str, Any]) -> int:
        """Store findings with the settings that gave them, and give their id."""
        with self.database.write() as transaction:
            return evaluations.record(transaction, findings, settings)

    def get(self, evaluation: int) -> Findings:
        """The tables of a recorded evaluation."""
        with self.database.read() as transaction:
            return evaluations.load(transaction, evaluation)

    def list(self) -> pd.DataFrame:
        """Every recorded evaluation, oldest first."""
        with self.database.read() as transaction:
            return evaluations.listed(transaction)
