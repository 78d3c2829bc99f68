"""What quality control finds in real sorted datasets, and how often it finds faults that are planted in them.

Usage: quality_control.py STORE
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd

import cellbasis
from cellbasis.analysis.qc.checks import check
from cellbasis.core.expression import Reference

TRIALS = 12
SHARES = (1.0, 0.25)


def planted(reference: Reference, name: str, rng: np.random.Generator) -> list[dict[str, object]]:
    """Mix one sample into another of a different broad type, and take the first out of the dataset."""
    data, tree = reference.datasets[name], reference.tree
    types = data.samples["cell_type"][data.samples["cell_type"].map(tree.is_sorted)]
    types = types.drop(check({name: data}, tree).table["sample"], errors="ignore")
    broad = types.map(lambda kind: tree.at_level(kind, "broad"))
    replicated = types.index[types.map(types.value_counts()) >= 3]
    rows = []
    for _ in range(TRIALS if broad[replicated].nunique() > 1 else 0):
        host = rng.choice(replicated)
        guest = rng.choice(types.index[broad != broad[host]])
        lineages = {tree.at_level(types[sample], "lineage") for sample in (host, guest)}
        for share in SHARES:
            own, foreign = data.values[host], data.values[guest]
            values = data.values.drop(columns=guest)
            values[host] = (1 - share) * own + share * foreign * own.sum() / foreign.sum()
            found = check({name: replace(data, values=values)}, tree).table
            rows.append({"share": share, "same_lineage": len(lineages) == 1, "found": host in set(found["sample"])})
    return rows


def main(path: str) -> None:
    store = cellbasis.Store(path)
    print(store.dataset.qc().tables["summary"].to_string(index=False))
    reference, rng = store.dataset.reference(), np.random.default_rng(0)
    trials = pd.DataFrame([row for name in reference.datasets for row in planted(reference, name, rng)])
    print(trials.groupby(["share", "same_lineage"])["found"].agg(found="sum", planted="size").to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
