"""What differs between two matrices."""

import numpy as np
import pandas as pd

from cellbasis.core.basis import NamedBasis


def compare_matrices(before: NamedBasis, after: NamedBasis) -> dict[str, pd.DataFrame]:
    """A `summary`, then the `cell_types`, the `genes` that came or went, and the `values` that changed.

    A type's median and largest change are over its changed values, and keep their sign.
    """
    old, new = before.basis.values, after.basis.values
    genes, types = old.index.intersection(new.index), old.columns.intersection(new.columns)
    values = pd.DataFrame({"before": old.loc[genes, types].stack(), "after": new.loc[genes, types].stack()})
    values["log2_change"] = np.log2(values["after"].clip(lower=0) + 1) - np.log2(values["before"].clip(lower=0) + 1)
    values = values.rename_axis(["gene", "cell_type"]).reset_index()
    changed = values[values["before"] != values["after"]].sort_values("log2_change", key=abs, ascending=False)
    changes = changed.groupby("cell_type")["log2_change"]
    shared = pd.DataFrame({"cell_type": types, "change": np.where(types.isin(changed["cell_type"]), "changed", "same")})
    cell_types = pd.concat([_membership(old.columns, new.columns, "cell_type"), shared], ignore_index=True)
    for name, statistic in {"median_log2_change": changes.median(), "max_log2_change": changes.first()}.items():
        cell_types[name] = cell_types["cell_type"].map(statistic.reindex(types, fill_value=0.0)).astype(float)
    summary = {
        side: {
            "version": named.ref,
            "genes": len(named.basis.values),
            "cell types": len(named.basis.values.columns),
            "condition number": round(named.basis.condition_number, 2),
            "unit": named.basis.unit,
            "protocol": named.basis.protocol,
            "method": named.basis.method,
        }
        for side, named in {"before": before, "after": after}.items()
    }
    return {
        "summary": pd.DataFrame(summary, dtype=object).rename_axis("property").reset_index(),
        "cell_types": cell_types,
        "genes": _membership(old.index, new.index, "gene"),
        "values": changed.reset_index(drop=True),
    }


def _membership(old: pd.Index, new: pd.Index, name: str) -> pd.DataFrame:
    rows = [(item, "added") for item in new.difference(old)] + [(item, "removed") for item in old.difference(new)]
    return pd.DataFrame(rows, columns=[name, "change"], dtype=str)
