"""Adding what is new to what is known of stored samples: a sheet, measurements, or their cell types."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression, Measured
from cellbasis.core.messages import InputError, listing
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.labels import SET_ASIDE, LabelMap, label_samples, mapped_labels, match_all, match_label
from cellbasis.ingest.sheets.samples import SET_ASIDE_COLUMN, match_samples, sheet_for, split_reasons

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


def joined_sheet(stored: pd.DataFrame, sheet: Source) -> pd.DataFrame:
    """`stored`, with every cell that a sheet of some or all of its samples fills in."""
    return merged_sheet(stored, sheet_for(stored.index, sheet)[0])


def known_samples(given: Iterable[str], samples: pd.Index) -> dict[str, str]:
    """The sample that each name means."""
    given = list(given)
    names = match_samples(given, samples)
    if strangers := [sample for sample in given if sample not in names]:
        raise InputError(f"There is no sample named {listing(strangers)}. The samples are {listing(samples)}.")
    return names


def labelled(
    expression: Expression, tree: CellTypeTree, label_map: LabelMap | None, earlier: pd.DataFrame | None
) -> pd.DataFrame:
    """The sheet with `label` and `cell_type` first. What was decided in an `earlier` sheet of the dataset holds."""
    samples, label_map = expression.samples, label_map or {}
    own_labels = None
    if SET_ASIDE_COLUMN in samples and {"label", "cell_type"} <= set(samples):  # as exported or downloaded
        own_labels = samples["label"]
        is_blank = samples["cell_type"].isna() & samples[SET_ASIDE_COLUMN].notna()
        samples = samples.drop(columns="label").assign(cell_type=samples["cell_type"].mask(is_blank, SET_ASIDE))
    known = None if earlier is None else earlier.reindex(samples.index)
    if known is not None and known["label"].notna().any():
        samples = samples.assign(cell_type=samples.get("cell_type", known["label"]).fillna(known["label"]))
    decisions = {} if earlier is None else _decisions(earlier, tree)
    sheet = label_samples(replace(expression, samples=samples), tree, {**decisions, **label_map}).samples
    if known is not None:
        mapped = mapped_labels(set(sheet["label"]), label_map)
        is_settled = sheet["label"].eq(known["label"]) & ~sheet["label"].isin(mapped)
        sheet = sheet.assign(cell_type=sheet["cell_type"].mask(is_settled, known["cell_type"]))
    if own_labels is not None:
        sheet = sheet.assign(label=own_labels.fillna(sheet["label"]))
    return sheet[["label", "cell_type", *sheet.columns.drop(["label", "cell_type"])]]


def relabelled(
    stored: pd.DataFrame,
    reasons: Mapping[str, str],
    tree: CellTypeTree,
    *,
    label_map: LabelMap | None,
    given: pd.DataFrame | None,
    by_sample: Mapping[str, str],
    reason: str,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """A dataset's sheet with new cell types, and its reasons for setting samples aside.

    A sample comes back only if it is named in `by_sample`, or its `set_aside` cell in the `given` sheet is empty.
    `label` stays the text that the dataset came with.
    """
    by_label = mapped_labels(set(stored["label"]), label_map or {})
    if label_map and not by_label and given is None and not by_sample:
        labels = listing(stored["label"].unique(), 20)
        raise InputError(f"The map names none of this dataset's labels, which are: {labels}.")
    cell_types = {sample: by_label.get(row.label, row.cell_type) for sample, row in stored.iterrows()}
    sheet, reasons = stored, dict(reasons)
    texts: dict[str, str] = {}
    if given is not None:
        given, reasons = split_reasons(given, reasons)
        sheet = merged_sheet(stored, given.drop(columns=["label", "cell_type"], errors="ignore"))
        texts = _new_texts(stored, given, tree)
    names = known_samples(by_sample, stored.index)
    texts |= {names[sample]: text for sample, text in by_sample.items()}
    matched = match_all(texts.values(), tree, label_map)
    for sample, text in texts.items():
        if matched[text] is not None:
            cell_types[sample] = matched[text]
            if sample in names.values():
                reasons.pop(sample, None)
        elif pd.notna(cell_types[sample]):
            reasons[sample] = reasons.get(sample) or reason
    return sheet.assign(cell_type=pd.array(list(cell_types.values()), dtype="str")), reasons


def _new_texts(stored: pd.DataFrame, given: pd.DataFrame, tree: CellTypeTree) -> dict[str, str]:
    """A sheet's cell types, less those that repeat the stored type, or a label that only a map could settle."""
    texts = given["cell_type"].dropna() if "cell_type" in given else {}
    return {
        sample: text
        for sample, text in texts.items()
        if text != stored.at[sample, "cell_type"] and (text != stored.at[sample, "label"] or match_label(text, tree))
    }


def _decisions(sheet: pd.DataFrame, tree: CellTypeTree) -> dict[str, str | None]:
    """What each label has been taken to mean. Correcting one sample does not change the meaning of a known label."""
    decisions = {}
    for label, cell_types in sheet["cell_type"].fillna(SET_ASIDE).groupby(sheet["label"]):
        if match_label(label, tree) is None or (len(cell_types) > 1 and cell_types.nunique() == 1):
            usual = cell_types.mode()[0]
            decisions[label] = None if usual == SET_ASIDE else usual
    return decisions
