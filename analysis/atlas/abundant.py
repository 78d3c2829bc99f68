"""The highly expressed genes: those that are steady in every cell type, and those that dominate one type's mRNA."""

import numpy as np
import pandas as pd

from cellbasis.analysis.atlas.pool import LEAST_SAMPLES, Pool
from cellbasis.core.expression import WHOLE_TRANSCRIPTOME
from cellbasis.core.messages import InputError, Note, Option
from cellbasis.core.records import Findings

MIN_MEAN = 5.0
MAX_SD = 1.0
CURVE_POINTS = 80
FEW_GENES = "Some types have few genes measured. Their shares are of those genes, not of all their mRNA."


def housekeeping_genes(log_tpm: pd.DataFrame, min_mean: float = MIN_MEAN, max_sd: float = MAX_SD) -> pd.Index:
    """Genes with a mean above 5 and a standard deviation below 1 over the samples, steadiest first.

    Monaco et al. 2019 (Figure S5) set these bounds on log2(TPM_TMM + 1). A gene with a missing value is left out.
    """
    spread = log_tpm.std(axis=1, skipna=False)
    steady = spread[(log_tpm.mean(axis=1) > min_mean) & (spread < max_sd)]
    return steady.sort_index().sort_values(kind="stable").index


def find_housekeeping(pool: Pool, *, min_mean: float = MIN_MEAN, max_sd: float = MAX_SD) -> Findings:
    """The housekeeping genes, and every gene's `mean` and `sd` of log2(TPM_TMM + 1) over the sorted samples."""
    pool = pool.sorted_only().complete()
    if len(pool.samples) < LEAST_SAMPLES or len(pool.groups) < 2:
        raise InputError(
            f"Too few samples: housekeeping genes need at least {LEAST_SAMPLES}, of two or more cell types. "
            f"There are {len(pool.samples)}, of {len(pool.groups)}. Add datasets."
        )
    logs = pool.tmm_scaled().logs
    steady = housekeeping_genes(logs, min_mean, max_sd)
    genes = pd.DataFrame({"mean": logs.mean(axis=1), "sd": logs.std(axis=1)})
    tables = {
        "housekeeping": genes.loc[steady].reset_index(),
        "all_genes": genes.assign(housekeeping=genes.index.isin(steady)).reset_index(),
    }
    text = "{steady:,} of {genes:,} genes have a mean above {mean:g} and an SD below {sd:g}."
    note = Note("housekeeping", text, steady=len(steady), genes=len(genes), mean=min_mean, sd=max_sd)
    return Findings("atlas-housekeeping", tables, (*pool.notes, note))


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
    notes = [Note("few_genes", FEW_GENES)] if table["genes_measured"].min() < WHOLE_TRANSCRIPTOME else []
    tables = {"composition": table, "curves": pd.concat(curves, ignore_index=True)}
    return Findings("atlas-composition", tables, (*pool.notes, *notes))
