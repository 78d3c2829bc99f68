"""Whether two datasets agree on what each cell type looks like."""

import numpy as np
import pandas as pd

from cellbasis.analysis.atlas.differential import against_the_rest, passing
from cellbasis.analysis.atlas.enrichment import gene_sets, overlaps
from cellbasis.analysis.atlas.pool import LEAST_GENES, Pool, unit_ranks
from cellbasis.core.messages import InputError, Note, Option
from cellbasis.core.records import Findings

PAIR = ["dataset", "cell_type", "other_dataset", "other_cell_type"]
OVERLAP = [*PAIR, "markers", "other_markers", "overlap", "jaccard", "p", "q"]


def compare_pools(first: Pool, second: Pool, *, genes: int = 1000) -> Findings:
    """Spearman's ρ between each pair of types, over the shared genes that vary most between the first's types.

    `marker_overlap` tests how many markers each pair shares, where both datasets have the replicates for it.
    """
    one, other = (pool.samples["dataset"].iloc[0] for pool in (first, second))
    ours, theirs = first.mean_logs().dropna().align(second.mean_logs().dropna(), join="inner", axis=0)
    if genes < LEAST_GENES:
        raise InputError(Option("genes"), f" must be at least {LEAST_GENES}.")
    if len(ours) < LEAST_GENES:
        raise InputError(f"{one} and {other} share only {len(ours)} expressed genes. Check their gene identifiers.")
    guide = next((means for means in (ours, theirs) if means.shape[1] > 1), None)
    varied = ours.index if guide is None else guide.var(axis=1).nlargest(genes).index
    rho = unit_ranks(ours.loc[varied].to_numpy().T) @ unit_ranks(theirs.loc[varied].to_numpy().T).T
    table = pd.MultiIndex.from_product([[one], ours.columns, [other], theirs.columns], names=PAIR).to_frame(index=False)
    table = table.assign(spearman=rho.ravel(), best_match=(rho == rho.max(axis=1, keepdims=True)).ravel())
    tables = {"correlations": table}
    used = Note("correlated", "Correlated {used:,} of {genes:,} shared genes.", used=len(varied), genes=len(ours))
    notes = [*first.notes, *second.notes, used]
    try:
        tables["marker_overlap"] = _marker_overlap(first, second).assign(dataset=one, other_dataset=other)[OVERLAP]
    except InputError as error:
        notes.append(Note("not_compared", "Markers were not compared. {why}", why=error.message))
    return Findings("atlas-compare", tables, tuple(notes))


def _marker_overlap(first: Pool, second: Pool) -> pd.DataFrame:
    tests = [against_the_rest(pool, nested=True)[0] for pool in (first, second)]
    lists, sets = (gene_sets(passing(table, 2.0, 0.05), "cell_type") for table in tests)
    lists, sets = {name: [] for name in first.groups} | lists, {name: [] for name in second.groups} | sets
    table = overlaps(lists, sets, set(tests[0]["gene"]) & set(tests[1]["gene"]))
    table["jaccard"] = table["overlap"] / np.maximum(table["list_genes"] + table["set_genes"] - table["overlap"], 1)
    names = {"list": "cell_type", "set": "other_cell_type", "list_genes": "markers", "set_genes": "other_markers"}
    return table.rename(columns=names)
