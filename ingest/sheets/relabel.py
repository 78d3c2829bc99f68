"""Changing a sample sheet that is already held."""

from collections.abc import Mapping

import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError, listing
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.labels import LabelMap, match_all
from cellbasis.ingest.sheets.samples import join_samples, match_samples, read_sheet
from cellbasis.ingest.text.files import source_name


def joined_sheet(held: pd.DataFrame, sheet: Source) -> pd.DataFrame:
    """`held`, with every cell that a sheet of some or all of its samples fills in."""
    join = join_samples(read_sheet(sheet), held.index)
    rows = join.rows(source_name(sheet))
    given = rows.set_axis(rows[join.key].map(join.names)).drop(columns=join.key).replace("", None).astype("str")
    columns = held.columns.union(given.columns, sort=False)
    return given.combine_first(held).loc[held.index, columns]


def relabelled(
    held: pd.DataFrame,
    tree: CellTypeTree,
    label_map: LabelMap | None,
    sheet: "Source | None",
    by_sample: Mapping[str, str],
) -> pd.DataFrame:
    """A dataset's sheet with new cell types. `label` stays the text that the dataset came with."""
    names = match_samples(list(by_sample), held.index)
    if strangers := [sample for sample in by_sample if sample not in names]:
        raise InputError(f"The dataset has no sample named {listing(strangers)}. See `cellbasis dataset show`.")
    texts: dict[str, str] = {}
    samples = held.copy()
    if label_map:
        mapped = {label.casefold() for label in label_map}
        texts |= held["label"][held["label"].str.casefold().isin(mapped)].to_dict()
        if not texts and sheet is None and not by_sample:
            raise InputError(
                f"The map names none of this dataset's labels, which are: {listing(held['label'].unique(), 20)}."
            )
    if sheet is not None:
        samples = joined_sheet(held.assign(cell_type=None), sheet).assign(label=held["label"])
        texts |= samples["cell_type"].dropna().to_dict()
    texts |= {names[sample]: text for sample, text in by_sample.items()}
    types = match_all(texts.values(), tree, label_map)
    cell_types = [types[texts[sample]] if sample in texts else old for sample, old in held["cell_type"].items()]
    return samples.assign(cell_type=pd.array(cell_types, dtype="str"))
