"""Quality control of sorted datasets: wrong labels, impure sorts, empty samples and samples stored twice."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

import pandas as pd

from cellbasis.analysis.qc.purity import by_markers, by_other_types
from cellbasis.analysis.qc.repeats import find_repeats
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.records import Findings

COLUMNS = ["dataset", "sample", "cell_type", "finding", "resembles", "evidence"]
FINDINGS = ("other_type", "impure", "empty", "repeat")


def check(datasets: dict[str, Expression], tree: CellTypeTree, names: Sequence[str] = ()) -> Findings:
    """A row for each finding in the datasets `names`, or in all. The others are only searched for repeats."""
    names = list(names or datasets)
    rows = [(name, *found) for name in names for found in _suspected(datasets[name].by_gene(), tree)]
    rows += _repeated(datasets, names)
    table = pd.DataFrame(
        [(name, sample, datasets[name].samples.at[sample, "cell_type"], *rest) for name, sample, *rest in rows],
        columns=COLUMNS,
        dtype=str,
    )
    summary = pd.DataFrame({"dataset": names, "samples": [len(datasets[name].samples) for name in names]})
    for finding in FINDINGS:
        summary[finding] = [int((table["dataset"].eq(name) & table["finding"].eq(finding)).sum()) for name in names]
    flagged = len(table.drop_duplicates(["dataset", "sample"]))
    notes = [f"{flagged:,} of {summary['samples'].sum():,} samples have a finding."]
    if summary["repeat"].any():
        notes.append("A build counts a repeated sample once.")
    if table["finding"].ne("repeat").any():
        notes.append("These samples stay in builds until they are relabelled or set aside.")
    return Findings("qc", {"findings": table, "summary": summary}, tuple(notes))


def _suspected(data: Expression, tree: CellTypeTree) -> Iterator[tuple[str, str, str, str]]:
    """Each sorted sample's strongest suspicion, if it has any."""
    types = data.samples["cell_type"].dropna()
    varies = data.values.max() > data.values.min().clip(lower=0)
    for sample in types.index[~varies[types.index]]:
        yield sample, "empty", "", "every gene has the same value, or none"
    types = types.loc[[sample for sample, name in types.items() if varies[sample] and tree.is_sorted(name)]]
    if types.empty:
        return
    values = data.values[types.index].dropna(how="all").clip(lower=0)
    # The last suspicion stands: a wrong label before an impurity, and the dataset's own types before textbook markers.
    suspicions = [
        suspicion
        for test in (by_markers, by_other_types)
        for suspicion in sorted(test(values, types, tree), key=attrgetter("strength"))
    ]
    strongest = {suspicion.sample: suspicion for suspicion in sorted(suspicions, key=attrgetter("replaced"))}
    for suspicion in (strongest[sample] for sample in types.index if sample in strongest):
        yield (
            suspicion.sample,
            "other_type" if suspicion.replaced else "impure",
            suspicion.resembles,
            suspicion.evidence,
        )


def _repeated(datasets: dict[str, Expression], names: Sequence[str]) -> Iterator[tuple[str, str, str, str, str]]:
    """Each repeat that touches these datasets, told from their side."""
    for name, sample, first_name, first_sample, evidence in find_repeats(datasets).itertuples(index=False):
        if name in names:
            yield name, sample, "repeat", f"{first_name}: {first_sample}", evidence
        elif first_name in names:
            yield first_name, first_sample, "repeat", f"{name}: {sample}", f"{evidence}; builds keep this one"
