"""Would a result change under another matrix? For one run, or for all of a lab's recorded findings at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cellbasis.analysis.evaluation.matching import column_types, makes_up
from cellbasis.analysis.studies import wording
from cellbasis.analysis.studies.compare import compare_proportions
from cellbasis.analysis.studies.design import Design
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.gates import ALL_CELLS
from cellbasis.analysis.studies.result import SIGNIFICANCE, Analysis
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError, Note, as_note
from cellbasis.core.progress import Progress
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.deconv.runner import run
from cellbasis.deconv.settings import bind, carried_over

SIDES = ("before", "after")
HOLDS, NEW, ENDED, REVERSED = "holds", "gained", "lost", "reversed"
IN_WORDS = {NEW: "newly significant", ENDED: "no longer significant"}
"""For pages and figures, where "gained" would be read as "increased"."""
NOTHING, MISSING = "no difference", "not in both"
KEYS = ("gene", "cell_type", "share_of", "term", "time", "group", "reference")
NUMBERS = ("difference", "effect_size", "log2_fold_change", "q")
"""A finding's direction is the sign of the first of these that its table has."""
ASKED = ["analysis_id", "runs", "question"]
FINDING = ["cell_type", "share_of", "time", "conclusion", "finding", "q_before", "q_after", "changed", "label"]
ANALYSIS = ["analysis_id", "kind", "runs", "question", "before", "after", "standing", "changed", "answer", "label"]


def rerun(
    expression: Expression,
    old: Basis,
    settings: Settings,
    new: Basis,
    tree: CellTypeTree,
    progress: Progress,
    done: dict[str, Deconvolution],
) -> Deconvolution:
    """A run's input under another matrix. Its choices are kept, and its defaults become the new matrix's.

    `done` remembers the estimates of this one input, so that none is made twice.
    """
    settings = bind(replace(carried_over(settings, old, new), permutations=0), new, expression, tree)
    if (key := f"{new.content_hash} {settings}") not in done:
        done[key] = run(expression, new, settings, progress=progress)
    return done[key]


def run_notes(before: Deconvolution, after: Deconvolution) -> list[Note]:
    """What made each side, and the second's flags and new notes."""
    notes = []
    for side, result in zip(SIDES, (before, after), strict=True):
        run_id, settings = result.provenance.get("run_id"), result.settings
        text = "{side}: " + "run {run}, " * bool(run_id) + "{basis} with {method} under the {protocol} protocol."
        made = {"basis": result.basis_ref, "method": settings.method, "protocol": settings.protocol}
        notes.append(Note("side", text, side=side.capitalize(), run=run_id, **made))
    if before.settings.gene_factors and not after.settings.gene_factors:
        text = "The platform factors that the run reused belong to its own matrix, so only it has them."
        notes.append(Note("factors_dropped", text))
    news = [note for note in after.routine_notes if note not in before.notes]
    return [*notes, *map(_of_after, (*after.warnings, *news))]


def _of_after(note: str) -> Note:
    return Note("after", "After: {note}", as_note(note).weight, note=note)


def compare_estimates(before: Estimates, after: Estimates, tree: CellTypeTree, design: Design | None) -> Analysis:
    """`shifts` per cell type, `conclusions` if there is a design, and every pair of estimates in `samples`."""
    tables = _comparable(before, after, tree)
    moved = shifts(*tables)
    pairs = pd.DataFrame({side: table.stack() for side, table in zip(SIDES, tables, strict=True)})
    pairs = pairs.rename_axis(["sample", "cell_type"]).reset_index()
    if design is None:
        notes = [wording.answer_note(_shift_sentence(moved)), *map(as_note, before.notes)]
        return Analysis("impact", {"shifts": moved, "samples": pairs}, tuple(notes), "shifts")
    names = {name: column for side in (after, before) for name, column in _sole_columns(side).items()}
    old, new = (_tested(side, table, design, names) for side, table in zip((before, after), tables, strict=True))
    both = conclusions(old.table, new.table, design.group)
    notes = [wording.answer_note(verdict(both, design.group)), Note("shifts", "{text}", text=_shift_sentence(moved))]
    notes += [as_note(note) for note in old.notes if note != old.answer]
    notes += [_of_after(note) for note in new.notes if note not in (new.answer, *old.notes)]
    return Analysis("impact", {"shifts": moved, "conclusions": both, "samples": pairs}, tuple(notes), old.question)


def _sole_columns(estimates: Estimates) -> dict[str, str]:
    """The column of each cell type that has just one."""
    types = pd.Series(column_types(estimates.proportions.columns, estimates.cell_types, estimates.tree), dtype="str")
    return {name: str(column) for column, name in types.drop_duplicates(keep=False).items()}


def _tested(estimates: Estimates, matched: pd.DataFrame, design: Design, names: Mapping[str, str]) -> Analysis:
    """The matrix's own types get the q that a comparison gives them: sums made to match the other's do not count.

    `names` are what both sides call each cell type.
    """
    columns = estimates.proportions.loc[matched.index].dropna(axis=1, how="all")
    found = compare_proportions(replace(estimates, proportions=columns), design)
    renamed = {**names, **{column: names[name] for name, column in _sole_columns(estimates).items()}}
    table = found.table.assign(cell_type=[renamed.get(name, name) for name in found.table["cell_type"]])
    sums = [name for name in matched.dropna(axis=1, how="all") if name not in {*columns, *table["cell_type"]}]
    if sums and not (design.cell_types or design.ratios):
        wider = replace(estimates, proportions=columns.join(matched[sums]))
        extra = compare_proportions(wider, replace(design, all_cells=True)).table
        table = pd.concat([table, extra[extra["cell_type"].isin(sums)]], ignore_index=True)
    return replace(found, tables={"differences": table})


def _shift_sentence(moved: pd.DataFrame) -> str:
    shared = moved.dropna(subset="mean_shift")
    if shared.empty:
        return "The two have no cell type in common."
    if shared["largest_shift"].max() < 5e-5:
        return "No estimate moves."
    if shared["largest_shift"].max() < 0.001:
        return "No estimate moves by as much as 0.1 points."
    most = shared.loc[shared["mean_shift"].abs().idxmax()]
    order = shared["r"].dropna()
    agreement = f"; the typical type's estimates correlate at r = {order.median():.2f}" if len(order) else ""
    return f"{most['cell_type']} moves most, from {most['before']:.1%} to {most['after']:.1%} on average{agreement}."


def _comparable(before: Estimates, after: Estimates, tree: CellTypeTree) -> list[pd.DataFrame]:
    """Both tables of proportions on their shared samples and the same columns.

    A column that one side lacks is the sum of its subsets there if they make it up, and missing if they do not.
    """
    samples = before.proportions.index.intersection(after.proportions.index, sort=False)
    if samples.empty:
        raise InputError("These runs have no sample in common, so they cannot be compared.")
    old, new = tables = [side.proportions.loc[samples] for side in (before, after)]
    types = [column_types(side.proportions.columns, side.cell_types, tree) for side in (before, after)]
    named = types[0] | types[1]
    columns = [*old, *(column for column in new if column not in old and named.get(column) not in types[0].values())]
    for table, present in zip(tables, types, strict=True):
        for column in named.keys() & {*columns} - {*table}:
            parts = [part for part in present if tree.covers(named[column], present[part])]
            if makes_up(named[column], {present[part] for part in parts}, tree):
                table[column] = table[parts].sum(axis=1, skipna=False)
    return [table.reindex(columns=columns).rename_axis(columns=None) for table in tables]


def shifts(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """For each cell type, its mean on both sides, how far it moved, and how well the samples keep their order."""
    moved = after - before
    with np.errstate(invalid="ignore", divide="ignore"):
        varies = before.columns[(before.std() > 0) & (after.std() > 0)]
        r = before[varies].corrwith(after[varies])
    means = pd.DataFrame({"before": before.mean(), "after": after.mean()}).rename_axis("cell_type")
    return means.assign(mean_shift=moved.mean(), largest_shift=moved.abs().max(), r=r.astype(float)).reset_index()


def conclusions(before: pd.DataFrame, after: pd.DataFrame, column: str = "") -> pd.DataFrame:
    """Two tables of tests side by side, and what became of each finding at q < 0.05."""
    keys, numbers = ([name for name in names if name in before and name in after] for names in (KEYS, NUMBERS))
    sides = [table[keys + numbers].assign(tested=True) for table in (before, after)]
    if "gene" not in keys:  # a gene with no numbers was left off the record, and a cell type was not tested
        sides = [table.dropna(subset=numbers[0]) for table in sides]
    both = sides[0].merge(sides[1], "outer", on=keys, suffixes=[f"_{side}" for side in SIDES])
    old, new = (np.sign(both[f"{numbers[0]}_{side}"]).where(both[f"q_{side}"] < SIGNIFICANCE, 0) for side in SIDES)
    missing = both.pop("tested_before").isna() | both.pop("tested_after").isna()
    cases = {MISSING: missing, NOTHING: (old == 0) & (new == 0), HOLDS: old == new, NEW: old == 0, ENDED: new == 0}
    both["conclusion"] = np.select(list(cases.values()), list(cases), REVERSED)
    both["changed"] = (old != new) & ~(missing & (old == 0))
    found = both[(old != 0) | (new != 0)].iterrows()
    said = pd.Series({at: _finding(row, column, plural=False).removeprefix("is ") for at, row in found}, dtype="str")
    return both.assign(finding=said.reindex(both.index, fill_value=""))


def _finding(row: pd.Series, column: str, plural: bool) -> str:
    """What is said of a row of `conclusions`, or of several like it."""
    size = next(name for name in NUMBERS if f"{name}_before" in row)
    then, now = (wording.direction(row, row[f"{size}_{side}"], column) for side in SIDES)
    is_, was = ("are", "were") if plural else ("is", "was")
    lost, gained = f"{was} {then}, and {is_} not tested now", f"{is_} {now}, and {was} not tested before"
    return {
        HOLDS: f"{is_} still {then}",
        NEW: f"{is_} now significantly {now}",
        ENDED: f"{is_} no longer significantly {then}",
        REVERSED: f"{was} {then}, and {is_} now {now}",
        MISSING: lost if row["q_before"] < SIGNIFICANCE else gained,
    }[row["conclusion"]]


def verdict(both: pd.DataFrame, column: str = "") -> str:
    """Which findings stand and which do not, with their directions, the strongest first."""
    both = both.iloc[both[["q_before", "q_after"]].min(axis=1).argsort(kind="stable")]
    standing, changed = both[both["conclusion"] == HOLDS], both[both["changed"]]
    if standing.empty and changed.empty:
        return f"No conclusion changes: before and after, nothing that both estimate differs at q < {SIGNIFICANCE}."
    new = changed["conclusion"] == NEW
    lead = f"Nothing was significant at q < {SIGNIFICANCE}, but that changes"
    if earlier := len(standing) + (~new).sum():
        count = f"{len(standing):,} stand" if len(standing) > 1 else "1 stands" if len(standing) else "none stands"
        lead = f"Of {wording.counted(earlier, 'finding')} at q < {SIGNIFICANCE}, {count}"
    rows = pd.concat([standing, changed[~new], changed[new]])
    names = rows["gene"] if "gene" in rows else rows.apply(wording.gated, axis=1)
    if "gene" in rows and "cell_type" in rows:
        names = names + " (" + rows["cell_type"] + ")"
    most = 6 if "gene" in rows else None
    clauses = [
        f"{wording.and_list(named.unique(), most)} {_finding(rows.loc[named.index[0]], column, named.nunique() > 1)}"
        for _, named in names.groupby(rows["finding"], sort=False)
    ]
    return f"{lead}: {'; '.join(clauses)}."


@dataclass(frozen=True, eq=False)
class Redone:
    """A recorded analysis under the matrix `before`, and its `conclusions` under `after` or else why it has none.

    `column` is its column of groups, which names a group that is only a number.
    """

    recorded: Analysis
    runs: tuple[int, ...]
    before: str
    after: str | None = None
    conclusions: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()
    failure: str = ""
    column: str = ""
    label: str | None = None


def against_record(recorded: pd.DataFrame, both: pd.DataFrame, column: str) -> pd.DataFrame:
    """`conclusions` with the recorded numbers as its before, which a corrected sheet may since have changed."""
    keys = [key for key in KEYS if key in both]
    recorded = recorded.assign(share_of=recorded.get("share_of", ALL_CELLS)).astype(both[keys].dtypes)

    def side(name: str) -> pd.DataFrame:
        table = both.rename(columns={f"{number}_{name}": number for number in NUMBERS})
        return table.dropna(subset="difference")[[*keys, "difference", "effect_size", "q"]]

    if "term" in both:
        both = both[both["term"].isin(recorded["term"])]
    sums = side("before")[~side("before")["cell_type"].isin(recorded["cell_type"])]
    return conclusions(pd.concat([recorded[sums.columns], sums]), side("after"), column)


def review(redone: Sequence[Redone]) -> Analysis:
    """`findings` has each cell type that was or is significant, `genes` each such gene, and `analyses` the counts."""
    rows, notes = [], []
    found: dict[str, list[pd.DataFrame]] = {"findings": [], "genes": []}
    for one in redone:
        then, both = one.recorded, one.conclusions
        described = {"analysis_id": then.analysis_id, "runs": ", ".join(map(str, one.runs)), "question": then.question}
        described["label"] = one.label
        row = described | {"kind": then.kind, "before": one.before, "after": one.after}
        if both is None:
            row["answer"] = f"It could not be done again. {one.failure}"
        else:
            row |= {"standing": (both["conclusion"] == HOLDS).sum(), "changed": both["changed"].sum()}
            row["answer"] = verdict(both, one.column)
            found["genes" if "gene" in both else "findings"].append(both[both["finding"] != ""].assign(**described))
        rows.append(row)
        if both is None or row["changed"]:
            matrices = f"{one.before} to {one.after}" if one.after else one.before
            question = f"“{one.label}”, {then.question}" if one.label else then.question
            said = {"question": question, "matrices": matrices, "answer": " ".join([str(row["answer"]), *one.notes])}
            notes.append(Note("redone", "Analysis {n} ({question}; {matrices}): {answer}", n=then.analysis_id, **said))
    analyses = pd.DataFrame(rows, columns=ANALYSIS).astype({"standing": "Int64", "changed": "Int64"})
    tables = {"findings": _stacked(found["findings"], [*ASKED, *FINDING]), "analyses": analyses}
    if found["genes"]:
        tables["genes"] = _stacked(found["genes"], [*ASKED, "gene", *FINDING])
    return Analysis("review", tables, (wording.answer_note(_answer(analyses)), *notes), "every recorded finding")


def _stacked(parts: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    unused = [name for name in ("time", "share_of", "cell_type" if "gene" in columns else "") if name not in table]
    table = table.reindex(columns=[name for name in columns if name not in unused])
    order = np.lexsort((~table["changed"].astype(bool), table["label"].isna()))
    return table.iloc[order].reset_index(drop=True)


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
