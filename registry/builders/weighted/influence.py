"""What a matrix tells people about how it was made: each dataset's influence, and what weakens its columns."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from cellbasis.core.notes import Note, Weight
from cellbasis.registry.builders.weighted.estimate import Estimate
from cellbasis.registry.builders.weighted.trust import LOW_TRUST

FEW_MARKERS = 5
PARENT = "(parent)"


def influence(estimate: Estimate, genes: pd.Index, datasets: Collection[str]) -> pd.DataFrame:
    """A row for each dataset, the most influential first.

    `agreement` runs from 0 to 1, and is the part of its weight that a dataset keeps once it has been compared with the
    rest. `weight` is how many studies each of its profiles then counts as, and `share` its part in the evidence for
    the matrix's values. A dataset that was left out has no profiles.
    """
    panel, consensus = estimate.panel, estimate.consensus
    weights = panel.weights[:, estimate.values.index.get_indexer(genes)] * consensus.trust[:, None]
    evidence = panel.labelled * ~panel.mixtures[:, None] * weights.mean(axis=1, keepdims=True)
    profiles = pd.DataFrame(
        {
            "dataset": [panel.studies[place].dataset for place in panel.study],
            "profiles": 1,
            "agreement": consensus.trust.astype(float),
            "weight": weights.max(axis=1).astype(float),
            "share": (evidence / np.maximum(evidence.sum(axis=0), 1e-9)).mean(axis=1).astype(float),
        }
    )[~panel.mixtures]
    table = profiles.groupby("dataset").agg({"profiles": "sum", "agreement": "mean", "weight": "mean", "share": "sum"})
    table = table.reindex(table.index.union(list(datasets)), fill_value=0).rename_axis("dataset")
    return table.sort_values("share", ascending=False, kind="stable").round(3).reset_index()


def weaknesses(estimate: Estimate, markers: pd.DataFrame, columns: Sequence[str]) -> list[Note]:
    """Notes on what weakens these columns, and on the profiles that lost most of their weight."""
    notes = []
    counts = markers["cell_type"].value_counts().reindex(columns, fill_value=0)
    if len(few := counts.index[counts < FEW_MARKERS]):
        text = "Fewer than {least} genes mark {types}. Expect poor estimates of them."
        notes.append(Note("few_markers", text, Weight.WARNING, least=FEW_MARKERS, types=few))
    if apart := [column for column in _unlinked(estimate) if column in columns]:
        text = "No study compares {types} with the other types, so their markers may be those of a platform."
        notes.append(Note("unlinked_types", text, Weight.WARNING, types=apart))
    panel = estimate.panel
    distrusted = [
        f"{panel.cell_types[row]} of {panel.studies[panel.study[row]].name}"
        for row in np.flatnonzero(estimate.consensus.trust < LOW_TRUST)
    ]
    if distrusted:
        text = "These disagree with the other studies, and count for little or nothing: {profiles:10}."
        notes.append(Note("discordant_profiles", text, profiles=distrusted))
    return notes


def _unlinked(estimate: Estimate) -> list[str]:
    """The columns outside the largest group that a chain of studies joins."""
    columns = estimate.values.columns
    together = np.array([columns.isin(study.profiles.columns) for study in estimate.panel.studies], dtype=float)
    linked = together.T @ together > 0
    for _ in range(len(columns).bit_length()):
        linked = linked @ linked
    unlinked: list[str] = columns[~linked[linked.sum(axis=1).argmax()]].tolist()
    return unlinked
