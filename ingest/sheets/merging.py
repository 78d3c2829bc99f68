"""Adding what a new sheet or a new batch of measurements says to what is already known."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from cellbasis.core.expression import Measured

SAME_SHARE = 1e-12
"""The same share differs by this little when it is given once as a percentage and once as a fraction."""


def merged_sheet(stored: pd.DataFrame, given: pd.DataFrame) -> pd.DataFrame:
    """The stored samples, with every cell that `given` fills in."""
    columns = stored.columns.union(given.columns, sort=False)
    old, new = (table.reindex(index=stored.index, columns=columns).astype("str") for table in (stored, given))
    return new.where(new.notna(), old)


def merged_measurements(stored: Measured | None, given: Measured | None, samples: pd.Index) -> Measured | None:
    """By sample and cell type, however each batch spells the type. Where both have a value, the given one wins."""
    if stored is None or given is None:
        return measurements_of(stored or given, samples)
    for cell_type in dict.fromkeys(given.cell_types.values()):
        old_labels, new_labels = (_labels(batch, cell_type) for batch in (stored, given))
        # A label that both batches have is one measurement, even if a label map has changed its type.
        old_labels = [label for label in old_labels if given.cell_types.get(label, cell_type) == cell_type]
        if old_labels and set(old_labels) != set(new_labels) and not set(new_labels) < set(old_labels):
            stored = _as_one(stored, old_labels, old_labels[0])
            given = _as_one(given, new_labels, old_labels[0])
    columns = stored.values.columns.union(given.values.columns, sort=False)
    rows = samples[samples.isin(stored.values.index) | samples.isin(given.values.index)]
    old, new = (batch.values.reindex(index=rows, columns=columns) for batch in (stored, given))
    is_new = new.notna() & ~np.isclose(old, new, rtol=0, atol=SAME_SHARE)
    return Measured(new.where(is_new, old).rename_axis("sample"), stored.cell_types | given.cell_types)


def measurements_of(measured: Measured | None, samples: Iterable[str]) -> Measured | None:
    """Those of some samples, or None if none of them was measured."""
    if measured is None:
        return None
    values = measured.values[measured.values.index.isin(samples)]
    return Measured(values, measured.cell_types) if values.notna().any(axis=None) else None


def by_cell_type(measured: Measured | None) -> pd.Series:
    """Each share by sample and cell type. Labels of one type are its parts, and add up."""
    if measured is None or not measured.cell_types:
        return pd.Series(index=pd.MultiIndex.from_arrays([[], []], names=["sample", "cell_type"]), dtype=float)
    totals = {
        cell_type: measured.values[_labels(measured, cell_type)].sum(axis=1, skipna=False)
        for cell_type in measured.cell_types.values()
    }
    return pd.DataFrame(totals).rename_axis(index="sample", columns="cell_type").stack().dropna()


def _labels(measured: Measured, cell_type: str) -> list[str]:
    return [label for label, name in measured.cell_types.items() if name == cell_type]


def _as_one(measured: Measured, labels: list[str], label: str) -> Measured:
    total = measured.values[labels].sum(axis=1, skipna=False)
    others = [other for other in labels if other != label]
    cell_types = {name: cell_type for name, cell_type in measured.cell_types.items() if name not in others}
    values = measured.values.drop(columns=others).assign(**{label: total})
    return Measured(values, cell_types | {label: measured.cell_types[labels[0]]})
