"""The genes that mark each cell type."""

from typing import get_args

import pandas as pd

from cellbasis.analysis.atlas.differential import against_the_rest, passing
from cellbasis.analysis.atlas.options import Scale
from cellbasis.analysis.atlas.pool import Pool
from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Message, Option
from cellbasis.core.records import Findings

SHOWN_PER_TYPE = 5


def find_markers(
    pool: Pool, *, scale: Scale = "tpm", min_log2_fold_change: float = 2.0, max_q: float = 0.05
) -> Findings:
    """Each type's markers on `scale`, strongest first, and how many it has on TPM, on TPM_TMM and on both."""
    if scale not in get_args(Scale):
        raise InputError(f"There is no scale {scale!r}. Choose from {listing(get_args(Scale))}.")
    found = {}
    for name in get_args(Scale):
        tests, notes = against_the_rest(pool if name == "tpm" else pool.tmm_scaled(), nested=True)
        found[name] = passing(tests, min_log2_fold_change, max_q)[["gene", "cell_type", "log2_fold_change", "q"]]
    table = found[scale]
    found["both"] = found["tpm"].merge(found["tpm_tmm"], on=["gene", "cell_type"])
    counts = {"samples": pool.samples["group"].value_counts()}
    counts |= {f"markers_{name}": rows["cell_type"].value_counts() for name, rows in found.items()}
    summary = pd.DataFrame(counts).reindex(pool.groups).fillna(0).astype(int).rename_axis("cell_type")
    if len(bare := summary.index[summary[f"markers_{scale}"] == 0]):
        notes.append(Message(f"No gene marks {listing(bare, 10)}. Try a broader ", Option("level"), "."))
    shown = table.groupby("cell_type").head(SHOWN_PER_TYPE)["gene"].unique()
    tables = {
        "markers": table,
        "cell_types": summary.reset_index(),
        "top_markers": pool.mean_logs().loc[shown].reset_index(),
    }
    return Findings("atlas-markers", tables, (*pool.notes, *notes))
