"""Computing a recorded run again, and saying how the two results differ."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellbasis.core.errors import InputError
from cellbasis.core.progress import Progress
from cellbasis.core.records import Record
from cellbasis.deconv.changes import fixes_since
from cellbasis.deconv.runner import run
from cellbasis.registry.runs.bundle import Bundle
from cellbasis.registry.store.software import software

TOLERANCE = 1e-6
"""Another processor or library may round differently, and an iterative solver may then take one more step."""


@dataclass(frozen=True, eq=False, repr=False)
class Replay(Record):
    """A run, computed again.

    Attributes:
        run_id: The run's id in the store that recorded it.
        reproduced: Whether the flags agree and every number is within 1e-6.
        identical: Whether every digit agrees.
        largest_difference: Of any number; infinite if one side has a number that the other lacks.
        largest_shift: Of any proportion that both sides have, as a fraction of 1.
        recorded_with: The release that recorded the run.
        replayed_with: This release.
        fixes: The fixes between the two that can explain a difference.
        samples_with_other_flags: Samples whose flags differ.
        differences: `sample`, `column`, `recorded` and `replayed`, wherever they differ.
        notes: The verdict, in words.
    """

    run_id: int
    reproduced: bool
    identical: bool
    largest_difference: float
    largest_shift: float
    recorded_with: str
    replayed_with: str
    fixes: list[str]
    samples_with_other_flags: list[str]
    differences: pd.DataFrame
    notes: list[str]


def recompute(bundle: Bundle, progress: Progress) -> Replay:
    number, release = bundle.record["run_id"], bundle.record["software"]
    then, notes = bundle.table, []
    try:
        now = run(bundle.expression, bundle.basis, bundle.settings, progress=progress).table()
    except InputError as refusal:
        now = pd.DataFrame(np.nan, then.index, then.columns).assign(fit_flags="")
        notes.append(f"Its input would be refused today: {refusal}")
    both = pd.DataFrame({"recorded": _numbers(then), "replayed": _numbers(now)})
    gaps = (both["replayed"] - both["recorded"]).abs().fillna(np.inf).mask(both.isna().all(axis=1), 0.0)
    shifts = gaps[~gaps.index.get_level_values("column").str.startswith("fit_")]
    reflagged = then.index[then["fit_flags"] != now["fit_flags"].reindex(then.index)].tolist()
    largest, largest_shift = float(gaps.max()), float(shifts.replace(np.inf, 0.0).max())
    reproduced = largest <= TOLERANCE and not reflagged
    fixes = [] if reproduced else fixes_since(release, str(bundle.settings.method))
    if reproduced:
        verdict = f"is reproduced to within {largest:.1g}" if largest else "is reproduced exactly"
    else:
        verdict = f"differs: {_changes(shifts, largest_shift, gaps, reflagged)}"
    if fixes:
        notes.append(f"It was recorded by {release}, and these fixes have come since. {' '.join(fixes)}")
    if not reproduced and (erased := bundle.record.get("n_erased")):
        notes.append(f"Samples have been erased from it ({erased:,}), and the fit of the others drew on them.")
    return Replay(
        run_id=number,
        reproduced=reproduced,
        identical=reproduced and not largest,
        largest_difference=largest,
        largest_shift=largest_shift,
        recorded_with=release,
        replayed_with=software(),
        fixes=fixes,
        samples_with_other_flags=reflagged,
        differences=both[gaps > TOLERANCE].reset_index(),
        notes=[f"Run {number} {verdict}.", *notes],
    )


def _numbers(table: pd.DataFrame) -> pd.Series:
    return table.drop(columns="fit_flags").rename_axis(index="sample", columns="column").stack()


def _changes(shifts: pd.Series, largest_shift: float, gaps: pd.Series, reflagged: list[str]) -> str:
    changes = []
    if largest_shift > TOLERANCE:
        sample, cell_type = shifts.replace(np.inf, 0.0).idxmax()
        changes.append(f"proportions move by up to {100 * largest_shift:.2g} points ({cell_type} in {sample})")
    if one_sided := shifts[np.isinf(shifts)].index.get_level_values("sample").nunique():
        changes.append(f"{one_sided:,} samples have proportions on one side only")
    if not changes:
        changes.append("its proportions are the same")
    if (gaps.drop(shifts.index) > TOLERANCE).any():
        changes.append("fit statistics change")
    if reflagged:
        changes.append(f"{len(reflagged):,} samples have other flags")
    return "; ".join(changes)
