"""Genes that every cell type expresses at much the same, high, level."""

import pandas as pd

from cellbasis.analysis.atlas.pool import LEAST_SAMPLES, Pool
from cellbasis.core.errors import InputError
from cellbasis.core.records import Findings

MIN_MEAN = 5.0
MAX_SD = 1.0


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
    note = f"{len(steady):,} of {len(genes):,} genes have a mean above {min_mean:g} and an SD below {max_sd:g}."
    return Findings("atlas-housekeeping", tables, (*pool.notes, note))
