"""What another matrix would make of the lab's recorded findings, all at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cellbasis.analysis.studies import impact, wording
from cellbasis.analysis.studies.result import Analysis

FINDING = [
    "analysis_id",
    "runs",
    "question",
    "cell_type",
    "time",
    "conclusion",
    "finding",
    "q_before",
    "q_after",
    "changed",
]
ANALYSIS = ["analysis_id", "kind", "runs", "question", "before", "after", "standing", "changed", "answer"]


@dataclass(frozen=True, eq=False)
class Redone:
    """A recorded analysis under the matrix `before`, and its `conclusions` under `after` or else why it has none."""

    recorded: Analysis
    runs: tuple[int, ...]
    before: str
    after: str | None = None
    conclusions: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()
    failure: str = ""


def against_record(recorded: pd.DataFrame, both: pd.DataFrame, column: str) -> pd.DataFrame:
    """`conclusions` with the recorded numbers as its before, which a corrected sheet may since have changed."""
    keys = [key for key in impact.KEYS if key in both]
    recorded = recorded.astype(both[keys].dtypes)

    def side(name: str) -> pd.DataFrame:
        table = both.rename(columns={f"{number}_{name}": number for number in impact.NUMBERS})
        return table.dropna(subset="difference")[[*keys, "difference", "effect_size", "q"]]

    sums = side("before")[~side("before")["cell_type"].isin(recorded["cell_type"])]
    return impact.conclusions(pd.concat([recorded[sums.columns], sums]), side("after"), column)


def review(redone: Sequence[Redone]) -> Analysis:
    """`findings` has each cell type that was or is significant, `genes` each such gene, and `analyses` the counts."""
    rows, notes = [], []
    found: dict[str, list[pd.DataFrame]] = {"findings": [], "genes": []}
    for one in redone:
        then, both = one.recorded, one.conclusions
        described = {"analysis_id": then.analysis_id, "runs": ", ".join(map(str, one.runs)), "question": then.question}
        row = described | {"kind": then.kind, "before": one.before, "after": one.after}
        if both is None:
            row["answer"] = f"It could not be done again. {one.failure}"
        else:
            row |= {"standing": (both["conclusion"] == impact.HOLDS).sum(), "changed": both["changed"].sum()}
            row["answer"] = impact.verdict(both)
            found["genes" if "gene" in both else "findings"].append(both[both["finding"] != ""].assign(**described))
        rows.append(row)
        if both is None or row["changed"]:
            matrices = f"{one.before} to {one.after}" if one.after else one.before
            notes.append(
                " ".join([f"Analysis {then.analysis_id} ({then.question}; {matrices}): {row['answer']}", *one.notes])
            )
    analyses = pd.DataFrame(rows, columns=ANALYSIS).astype({"standing": "Int64", "changed": "Int64"})
    tables = {"findings": _stacked(found["findings"], FINDING), "analyses": analyses}
    if found["genes"]:
        tables["genes"] = _stacked(found["genes"], [*FINDING[:3], "gene", *FINDING[3:]])
    return Analysis("review", tables, (_answer(analyses), *notes), "every recorded finding")


def _stacked(parts: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    unused = [name for name in ("time", "cell_type" if "gene" in columns else "") if name not in table]
    table = table.reindex(columns=[name for name in columns if name not in unused])
    return table.sort_values("changed", ascending=False, kind="stable", ignore_index=True)


def _answer(analyses: pd.DataFrame) -> str:
    if analyses.empty:
        return "No analysis is on record, so there is no finding to check."
    done, failed = analyses.dropna(subset="changed"), analyses["changed"].isna().sum()
    if done.empty:
        return f"None of the {wording.counted(failed, 'recorded analysis', 'recorded analyses')} could be done again."
    changed = done.loc[done["changed"] > 0, "analysis_id"]
    which = f" (number {wording.and_list(changed, 12)})" if len(changed) else ""
    unknown = f"; {failed:,} could not be done again" if failed else ""
    return (
        f"Under {wording.and_list(done['after'].unique())}, conclusions change in {len(changed) or 'none'} of "
        f"{wording.counted(len(done), 'recorded analysis', 'recorded analyses')}{which}, and "
        f"{wording.counted(done['standing'].sum(), 'finding stands', 'findings stand')}{unknown}."
    )
