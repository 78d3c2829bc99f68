"""The sentence that any findings open with, and which of their notes are warnings."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from cellbasis.analysis.evaluation.wording import headline
from cellbasis.analysis.studies.model import EVERYONE
from cellbasis.analysis.studies.sheet import plain_column
from cellbasis.analysis.studies.wording import and_list, counted
from cellbasis.core.celltypes import REMAINDER
from cellbasis.core.messages import Weight, by_weight, of_kind
from cellbasis.core.records import Findings
from cellbasis.core.reliability import caution_notes
from cellbasis.report.summaries import run_cautions, stand_out

NAMED_TYPES = 3


class SortedNotes:
    def __init__(self, findings: Findings) -> None:
        notes, own = by_weight(findings.notes), _ANSWERS.get(findings.kind)
        answers = of_kind(notes, "verdict") or [note for note in notes if note.weight == Weight.ANSWER and not own]
        self.answer = answers[0] if answers else own(findings.tables) if own else headline(findings)
        self.warnings = [note for note in notes if note.weight > Weight.ANSWER]
        self.is_grave = any(warning.weight == Weight.GRAVE for warning in self.warnings)
        self.others = [note for note in notes if Weight.DETAIL < note.weight <= Weight.ANSWER and note != self.answer]
        self.details = [note for note in notes if note.weight == Weight.DETAIL]


def contrast_title(comparison: Findings) -> str:
    """Such as "Sepsis against Control"."""
    table = comparison.table[comparison.table["group"] != EVERYONE]
    groups, references = table["group"].dropna().unique(), table["reference"].dropna().unique()
    if not len(references):
        return f"Cell types against {and_list(map(plain_column, groups))}"
    compared = [group for group in groups if group not in references] or groups
    return f"{and_list(compared)} against {and_list(references)}"


def estimates_caption(findings: Findings, record: Mapping[str, Any]) -> str:
    """What a run's numbers are, and its intervals or why it has none."""
    shares = "Absolute fractions, which need not sum to 100%." if record["absolute"] else "Shares that sum to 100%."
    if REMAINDER in findings.table:
        shares += " “Other cell” is tumour and any other cells that the matrix does not describe."
    if "intervals" in findings.tables:
        intervals = "Below each is the range that should hold the measured share 9 times in 10."
    else:
        intervals = "There are no intervals: only the weighted method gives them, and this run used another."
    flagged = ["✕ marks a flagged sample."] * bool(stand_out(findings.table["fit_flags"]).any())
    return " ".join([shares, intervals, *flagged, *caution_notes(run_cautions(findings))])


def _share(fraction: float) -> str:
    return f"{fraction:z.0%}" if abs(fraction) >= 0.095 else f"{fraction:z.1%}"


def _run(tables: dict[str, pd.DataFrame]) -> str:
    medians = tables["cell_types"].set_index("cell_type")["median"].dropna().nlargest(NAMED_TYPES)
    total = len(tables["estimates"])
    if medians.empty:
        return f"{'This sample has no' if total == 1 else f'None of the {total:,} samples has an'} estimate."
    estimated = int(tables["estimates"][medians.index[0]].notna().sum())
    (first, largest), *others = medians.items()
    samples = counted(total, "sample") if estimated == total else f"{estimated:,} of {total:,} samples with estimates"
    size = _share(largest) if estimated == 1 else f"median {_share(largest)}"
    following = and_list(f"{name} ({_share(median)})" for name, median in others)
    return f"In the {samples}, the largest share is {first} ({size}){', followed by ' * bool(others)}{following}."


def _basis(tables: dict[str, pd.DataFrame]) -> str:
    genes, columns = tables["values"].shape
    return f"This matrix tells {counted(columns - 1, 'cell type')} apart by {counted(genes, 'gene')}."


def _gene(tables: dict[str, pd.DataFrame]) -> str:
    samples = tables["samples"]
    if samples.empty:
        return "Only samples that were set aside hold this gene."
    unit = samples["unit"].mode()[0]
    medians = samples[samples["unit"] == unit].groupby("cell_type")["value"].median().nlargest(NAMED_TYPES)
    if not medians.iloc[0] > 0:
        return "This gene is hardly expressed in any of the sorted cell types."
    first, *others = (f"{name} ({median:,.0f})" for name, median in medians.items())
    measure = "TPM" if unit == "tpm" else "array intensity"
    return f"By median {measure}, this gene is highest in {first}{', followed by ' * bool(others)}{and_list(others)}."


def _estimates(tables: dict[str, pd.DataFrame]) -> str:
    table = tables["estimates"].dropna(subset="proportion")
    empty = tables["estimates"].groupby(["run_id", "sample"])["proportion"].count().loc[lambda counts: counts == 0]
    runs = and_list(empty.index.unique("run_id"))
    others = counted(len(empty), "sample has", "samples have")
    missing = f" Another {others} no estimate (run {runs})." if len(empty) else ""
    if table.empty:
        return f"No estimate matches.{missing}"
    whose = table.get("donor", table["cohort"]).fillna(table["cohort"])
    table, every = table[~table.assign(whose=whose).duplicated(["whose", "sample", "cell_type"], keep="last")], table
    samples = len(table.assign(whose=whose).drop_duplicates(["whose", "sample"]))
    extent = f"{counted(samples, 'sample')} of {counted(every['run_id'].nunique(), 'run')}"
    if table["cell_type"].nunique() > 1:
        return f"There are estimates for {extent}. Each is shown by itself, and none is averaged.{missing}"
    low, middle, high = map(_share, table["proportion"].astype(float).quantile([0, 0.5, 1]))
    missing += " A sample counts once, by its latest run." * (len(table) < len(every))
    return f"In {extent}, the median share of {table['cell_type'].iloc[0]} is {middle}, from {low} to {high}.{missing}"


def _coverage(tables: dict[str, pd.DataFrame]) -> str:
    types = tables["cell_types"]
    present = types[types["n_samples"] > 0]
    if present.empty:
        return "The store holds no sorted cells yet."
    single = int(present["datasets"].eq(1).sum())
    return (
        f"The datasets in use hold {counted(present['n_samples'].sum(), 'sorted sample')} of "
        f"{counted(len(present), 'cell type')}{f', {single:,} of them from one dataset only' * bool(single)}."
    )


_ANSWERS: dict[str, Callable[[dict[str, pd.DataFrame]], str]] = {
    "basis": _basis,
    "coverage": _coverage,
    "estimates": _estimates,
    "gene": _gene,
    "run": _run,
}
