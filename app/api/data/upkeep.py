"""What `store.erase` and `store.import_` give back."""

from dataclasses import dataclass

import pandas as pd

from cellbasis.core.records import Record


@dataclass(frozen=True, eq=False, repr=False)
class Erasure(Record):
    """What an erasure touched, or would touch.

    Attributes:
        done: False for a preview, which changes nothing.
        touched: A row per dataset, cohort, matrix, run, evaluation and job: `kind`, `name`, `n_samples` and `effect`.
        notes: What stays, and what to do next. Only a preview names the samples.
    """

    done: bool
    touched: pd.DataFrame
    notes: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Imported(Record):
    """What came in from another store.

    Attributes:
        changed: False if this store had all of it already.
        imported: A row for each thing: `kind`, its `name` or number here, and `details`.
        notes: What was renamed on the way, and which matrices are now stale.
    """

    changed: bool
    imported: pd.DataFrame
    notes: list[str]
