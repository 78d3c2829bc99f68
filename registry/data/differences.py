"""How one revision differs from the one before, in words."""

from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from cellbasis.core.errors import listing
from cellbasis.ingest.sheets.merging import SAME_SHARE, by_cell_type
from cellbasis.registry.data.revisions import Revision


def for_the_log(before: Revision, after: Revision) -> list[str]:
    """Every sample by name, but none of its values: a name can be erased from the log, and a value could not."""
    return _sentences(before, after, is_logged=True)


def for_the_user(before: Revision, after: Revision) -> list[str]:
    """The first few samples, with the values that they had and have."""
    return _sentences(before, after, is_logged=False)


def changed_columns(before: Revision, after: Revision) -> set[str]:
    return set(_cells(before, after)["column"])


def _sentences(before: Revision, after: Revision, is_logged: bool) -> list[str]:
    def named(samples: Iterable[str]) -> str:
        return ", ".join(f"'{sample}'" for sample in samples) if is_logged else listing(samples)

    said = []
    old_samples, new_samples = before.sheet.index, after.sheet.index
    for verb, samples in (
        ("Added", new_samples.difference(old_samples, sort=False)),
        ("Dropped", old_samples.difference(new_samples, sort=False)),
        (
            "Restored",
            [sample for sample in before.set_aside if sample in new_samples and sample not in after.set_aside],
        ),
    ):
        if len(samples):
            said.append(f"{verb} {named(samples)}.")
    by_reason = defaultdict(list)
    for sample, reason in after.set_aside.items():
        if before.set_aside.get(sample) != reason:
            by_reason[reason].append(sample)
    said += [f"Set aside {named(samples)}{reason and f' ({reason})'}." for reason, samples in by_reason.items()]
    if before.platform != after.platform:
        said.append(f"The platform was {before.platform or 'not given'}, and is {after.platform or 'not given'}.")

    cells = _cells(before, after)
    is_type = cells["column"].eq("cell_type") & (after.kind == "dataset")
    for (old, new), rows in cells[is_type].fillna("no type").groupby(["old", "new"], sort=False):
        said.append(f"Relabelled {named(rows['sample'])} from {old} to {new}.")
    for what, table in (("{}", cells[~is_type]), ("measured {}", _shares(before, after))):
        is_new = table["old"].isna()
        if is_new.any():
            columns, count = listing(table.loc[is_new, "column"].unique(), 20), table.loc[is_new, "sample"].nunique()
            said.append(f"Added {what.format(columns)} for {count:,} sample{'s' * (count != 1)}.")
        for column, rows in table[~is_new].fillna("nothing").groupby("column", sort=False):
            values = (f"{row.sample} from {row.old} to {row.new}" for row in rows.itertuples())
            said.append(f"Changed {what.format(column)} of {named(rows['sample']) if is_logged else listing(values)}.")
    return said


def _cells(before: Revision, after: Revision) -> pd.DataFrame:
    """The sheet's cells that differ, for the samples that both revisions have."""
    samples = after.sheet.index.intersection(before.sheet.index, sort=False)
    columns = before.sheet.columns.union(after.sheet.columns, sort=False)
    old, new = (side.sheet.reindex(index=samples, columns=columns).astype("str") for side in (before, after))
    rows, places = (old.ne(new) & (old.notna() | new.notna())).to_numpy(bool).nonzero()
    texts = {"old": old.to_numpy(object)[rows, places], "new": new.to_numpy(object)[rows, places]}
    return pd.DataFrame({"sample": samples[rows], "column": columns[places], **texts}, dtype=object)


def _shares(before: Revision, after: Revision) -> pd.DataFrame:
    both = pd.concat({"old": by_cell_type(before.measured), "new": by_cell_type(after.measured)}, axis=1)
    both = both[~(both["old"] - both["new"]).abs().le(SAME_SHARE)]
    texts = both.map(lambda share: f"{100 * share:.6g}%", na_action="ignore").astype(object)
    texts = texts.rename_axis(["sample", "column"]).reset_index()
    return texts[texts["sample"].isin(after.sheet.index)]
