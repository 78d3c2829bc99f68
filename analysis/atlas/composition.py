"""How far a few genes dominate each cell type's mRNA."""

import numpy as np
import pandas as pd

from cellbasis.analysis.atlas.pool import Pool
from cellbasis.core.errors import InputError
from cellbasis.core.expression import WHOLE_TRANSCRIPTOME
from cellbasis.core.messages import Option
from cellbasis.core.records import Findings

CURVE_POINTS = 80


def mrna_composition(pool: Pool, *, share: float = 0.8) -> Findings:
    """The fewest `genes` whose median TPM makes up `share` of the type's total, and the cumulative curves."""
    if not 0 < share < 1:
        raise InputError(Option("share"), " is a fraction between 0 and 1, such as 0.8.")
    if pool.on_arrays:
        raise InputError(
            "Array intensities are not shares of mRNA. Choose sequenced datasets with ", Option("datasets"), "."
        )
    medians = pool.medians()
    rows, curves = [], []
    for name in pool.groups:
        ranked = medians[name].dropna().sort_values(ascending=False, kind="stable")
        running = ranked.cumsum().to_numpy() / (ranked.sum() or np.nan)
        top = ", ".join(ranked.index[:5])
        rows.append((name, int(running.searchsorted(share - 1e-12)) + 1, share, len(ranked), top))
        steps = np.unique(np.geomspace(1, len(ranked), CURVE_POINTS).round().astype(int))
        curves.append(pd.DataFrame({"cell_type": name, "genes": steps, "share": running[steps - 1]}))
    table = pd.DataFrame(rows, columns=["cell_type", "genes", "share", "genes_measured", "top_genes"])
    notes = list(pool.notes)
    if table["genes_measured"].min() < WHOLE_TRANSCRIPTOME:
        notes.append("Some types have few genes measured. Their shares are of those genes, not of all their mRNA.")
    return Findings(
        "atlas-composition", {"composition": table, "curves": pd.concat(curves, ignore_index=True)}, tuple(notes)
    )
