"""A stored dataset or cohort with more samples, or with another file in place of its values."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cellbasis.core.errors import ConflictError, InputError, listing
from cellbasis.core.expression import Expression
from cellbasis.core.messages import Option
from cellbasis.ingest.sheets.merging import measurements_of, merged_sheet
from cellbasis.registry.data.revisions import Revision

FEWEST_SHARED_GENES = 0.5


def appended(
    before: Revision, stored: Expression, incoming: Revision, given: Expression
) -> tuple[Revision, Expression]:
    """The stored samples, then the new ones. A file may repeat stored samples, if their values are the same."""
    if stored.unit not in (None, given.unit):
        raise InputError(
            f"The unit of {before.name} is {stored.unit}, and that of the new samples is "
            f"{given.unit or 'not known'}. If they are the same, say so with ",
            Option("unit", stored.unit),
            "; otherwise store them under another name.",
        )
    old, new = _by_row(stored.values), _by_row((given.by_gene() if before.kind == "dataset" else given).values)
    shared = old.index.intersection(new.index)
    if len(shared) < FEWEST_SHARED_GENES * max(len(old), len(new)):
        raise InputError(
            f"The new samples have {len(new):,} genes and {before.name} has {len(old):,}, but only {len(shared):,} are "
            "in both. Store them under another name."
        )
    repeated = new.columns.intersection(old.columns)
    is_same = np.isclose(old.loc[shared, repeated], new.loc[shared, repeated], rtol=1e-5, equal_nan=True).all(axis=0)
    if not is_same.all():
        raise ConflictError(
            f"{before.name} has other values for {listing(repeated[~is_same])}. Give the new samples names of their "
            "own, or correct the whole file with ",
            Option("replace"),
            ".",
        )
    new = new.drop(columns=repeated)
    if new.columns.empty:
        return before, stored
    values = pd.concat([old, new], axis=1, sort=False).droplevel(1)
    known_lengths = [lengths for lengths in (stored.lengths, given.lengths) if lengths is not None]
    lengths = pd.concat(known_lengths).groupby(level=0, sort=False).first() if known_lengths and stored.unit else None
    notes = []
    if unshared := len(values) - len(shared):
        notes.append(f"{unshared:,} genes are in only some batches, and count as not measured in the others.")
    after = _with_sheet(before, incoming, values.columns)
    if incoming.platform and before.platform and incoming.platform not in before.platform.split("; "):
        of_samples = pd.Series(before.platform, values.columns).mask(values.columns.isin(new), incoming.platform)
        sheet = after.sheet.assign(platform=after.sheet.get("platform", of_samples).fillna(of_samples))
        after = replace(after, sheet=sheet, platform=f"{before.platform}; {incoming.platform}")
    after = replace(after, notes=tuple(dict.fromkeys([*before.notes, *incoming.notes, *notes])))
    return after, Expression(values, stored.unit, lengths=lengths, notes=tuple(notes))


def replaced(before: Revision, incoming: Revision) -> Revision:
    """The new file's samples. Those that keep their names keep their sheet rows, measurements and exclusions."""
    after = _with_sheet(before, incoming, incoming.sheet.index)
    platform = incoming.platform or before.platform
    return replace(after, platform=platform, gene_table_hash=incoming.gene_table_hash, notes=incoming.notes)


def annotated(before: Revision, incoming: Revision) -> Revision:
    """The stored samples, with what the same file and its sheet say of them now."""
    return replace(_with_sheet(before, incoming, before.sheet.index), platform=incoming.platform or before.platform)


def _with_sheet(before: Revision, incoming: Revision, samples: pd.Index) -> Revision:
    sheet = merged_sheet(before.sheet.reindex(samples.rename("sample")), incoming.sheet)
    if before.kind == "dataset":  # here an empty cell is a decision
        sheet.loc[incoming.sheet.index, "cell_type"] = incoming.sheet["cell_type"]
    reasons = before.set_aside | incoming.set_aside
    return replace(
        before,
        sheet=sheet,
        set_aside={sample: reason for sample, reason in reasons.items() if sample in samples},
        measured=measurements_of(before.measured, samples),
        platform=before.platform or incoming.platform,
    )


def _by_row(values: pd.DataFrame) -> pd.DataFrame:
    """An array's gene has a row for each probe, which pair up in order."""
    return values.set_axis(pd.MultiIndex.from_arrays([values.index, values.groupby(level=0).cumcount().to_numpy()]))
