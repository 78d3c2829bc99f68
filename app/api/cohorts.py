"""`store.cohort`: bulk cohorts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from cellbasis.api.handle import Section
from cellbasis.api.inputs import EXACT_GENES, as_cohort, gene_table_hash, with_platform
from cellbasis.core.expression import Cohort
from cellbasis.ingest.options import Source
from cellbasis.registry.data import cohorts
from cellbasis.registry.store.names import checked_name


class Cohorts(Section):
    def add(
        self,
        data: Source,
        name: str,
        *,
        samples: "Source | None" = None,
        measured: "Source | None" = None,
        labels: Any = None,
        platform: str | None = None,
        **read: Any,
    ) -> dict[str, Any]:
        """Store bulk samples. Adding them again with a sheet or measured proportions attaches those."""
        checked_name(name, "cohort")
        source = Path(data) if isinstance(data, str) else data
        cohort = as_cohort(source, self.store, samples=samples, measured=measured, labels=labels, **read)
        cohort = replace(cohort, expression=with_platform(cohort.expression, platform))
        added = cohorts.add(self.database, name, cohort, gene_table_hash(read))
        outcome = f"Stored the cohort {name}." if added else f"The store holds {name} already; nothing changed."
        with self.database.read() as transaction:
            return cohorts.summaries(transaction)[name] | {"added": added, "notes": [*cohort.expression.notes, outcome]}

    def load(self, name: str) -> Cohort:
        """A cohort's expression, sample sheet and measured proportions."""
        with self.database.read() as transaction:
            return cohorts.load(transaction, name)

    def names(self) -> Sequence[str]:
        """The stored cohorts' names."""
        return tuple(self.list()["name"])

    def has_exact_genes(self, name: str) -> bool:
        """Whether the cohort was stored with its identifiers as typed."""
        with self.database.read() as transaction:
            return bool((held := cohorts.latest(transaction, name)) and held["gene_table_hash"] == EXACT_GENES)

    def list(self) -> pd.DataFrame:
        """Every cohort, by name."""
        with self.database.read() as transaction:
            return cohorts.listed(transaction)
