"""Computing a recorded run again, from the store or from a bundle."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.core.progress import Progress, silent
from cellbasis.deconv.runner import run
from cellbasis.registry.runs.bundle import Bundle, unpack
from cellbasis.registry.store.software import software

TOLERANCE = 1e-6
"""Another processor or library may round differently, and an iterative solver may then take one more step."""


def replay(bundle: str | PathLike[str], *, progress: Progress = silent) -> dict[str, Any]:
    """Recompute the run in a bundle from `runs export`, and report any difference. It needs no store."""
    return recompute(unpack(Path(bundle)), progress)


def recompute(bundle: Bundle, progress: Progress) -> dict[str, Any]:
    then, now = bundle.table, run(bundle.expression, bundle.basis, bundle.settings, progress=progress).table()
    old, new = (table.drop(columns="fit_flags").rename_axis(columns="column").stack() for table in (then, now))
    both = pd.DataFrame({"recorded": old, "replayed": new})
    gaps = (both["replayed"] - both["recorded"]).abs().fillna(np.inf).mask(both.isna().all(axis=1), 0.0)
    reflagged = then.index[then["fit_flags"] != now["fit_flags"]].tolist()
    largest = float(gaps.max())
    reproduced = largest <= TOLERANCE and not reflagged
    if not reproduced:
        verdict = (
            f"differs: {(gaps > TOLERANCE).sum()} values, by up to {largest:.3g}; flags of {len(reflagged)} samples"
        )
    else:
        verdict = f"is reproduced to within {largest:.1g}" if largest else "is reproduced exactly"
    return {
        "run_id": bundle.record["run_id"],
        "reproduced": reproduced,
        "identical": reproduced and not largest,
        "largest_difference": largest,
        "recorded_with": bundle.record["software"],
        "replayed_with": software(),
        "samples_with_other_flags": reflagged,
        "differences": both[gaps > TOLERANCE].reset_index(),
        "notes": [f"Run {bundle.record['run_id']} {verdict}."],
    }
