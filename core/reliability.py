"""Which of a matrix's cell types call for care: those that it cannot resolve, or that do not follow cytometry."""

from collections.abc import Mapping

import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.messages import Note, Weight

AGREEMENT = "cytometry_agreement"
"""A layer by cell type, for columns and their roll-ups: `r` with cytometry, averaged over the `cohorts` that measured
the type. Both are 0 for a column that no independent cohort measured."""
RESOLUTION = "resolution"
"""The table of a matrix's evidence that `deconv.resolution.examine` makes."""
CAUTION = "caution"
"""The kind of note that gives one reason, `why`, for care with some `types`."""
PRIOR = (
    "The fit had no prior on the proportions. Afterwards, low shares of subsets and rare types were moved towards "
    "their usual shares in adults, along one increasing curve for all samples."
)
"""For the methods paragraph of a run that has a note of the kind `usual_shares`."""

LEAST_PARENT = 0.005
"""Of all cells. The subsets of a type that is rarer than this in a sample cannot be told apart."""
LEAST_R = 0.4
"""At this or below, estimates explain under a sixth of the measured variance between samples."""
LEAST_RECOVERY = 2 / 3
"""Two columns that the genes cannot tell apart at all still have a half each."""


def with_cautions(examination: pd.DataFrame, basis: Basis, in_store: pd.DataFrame | None = None) -> pd.DataFrame:
    """An examination with each type's mean `r` with cytometry, the number of `cohorts` behind that, and its `caution`.

    `in_store` is like the matrix's own layer of agreement, and from a lab's cohorts.
    """
    sources = pd.concat([basis.layers.get(AGREEMENT), in_store, pd.DataFrame({"r": [], "cohorts": []})])
    sources = sources.rename(index={name: column for column, name in basis.cell_types.items()})
    sums = sources.assign(r=sources["r"] * sources["cohorts"]).groupby(level=0, sort=False).sum()
    table = examination.set_index("cell_type").drop(columns=["r", "cohorts", "caution"], errors="ignore")
    table = table.reindex(table.index.union(sums.index, sort=False))
    table = table.assign(r=(sums["r"] / sums["cohorts"]).round(2), cohorts=sums["cohorts"]).fillna({"cohorts": 0})
    table["caution"] = [_caution(row) for _, row in table.iterrows()]
    return table.astype({"cohorts": int, "studies_left_out": "Int64"}).rename_axis("cell_type").reset_index()


def cautions_in(resolution: pd.DataFrame) -> dict[str, str]:
    return {name: why for name, why in zip(resolution["cell_type"], resolution["caution"], strict=True) if why}


def caution_notes(cautions: Mapping[str, str], weight: Weight = Weight.INFO) -> list[Note]:
    """One for each reason."""
    types = {why: [name for name in cautions if cautions[name] == why] for why in cautions.values() if why}
    text = "* Take care with {types:12}: {why}."
    return [Note(CAUTION, text, weight, types=names, why=why) for why, names in types.items()]


def _caution(row: pd.Series) -> str:
    if row["r"] <= LEAST_R:
        return "estimates did not follow cytometry where this matrix was checked"
    if row["recovered"] < LEAST_RECOVERY:
        return "in simulation, this matrix takes over a third of such cells for other types"
    return ""
