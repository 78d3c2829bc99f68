"""Quality control of sorted datasets: wrong labels, impure sorts, empty samples and samples stored twice.

A label is checked against the dataset's other types, and against textbook markers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, permutations
from operator import attrgetter

import numpy as np
import pandas as pd

from cellbasis.analysis.qc.likeness import known_mean, known_median
from cellbasis.analysis.qc.repeats import find_repeats
from cellbasis.core.biology import HUMAN, species_of
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import WHOLE_TRANSCRIPTOME, Expression
from cellbasis.core.records import Findings

COLUMNS = ["dataset", "sample", "cell_type", "finding", "resembles", "evidence"]
FINDINGS = ("other_type", "impure", "empty", "repeat")
IMPURE = 0.15
"""The share of another type's signal from which a sort is impure."""
FEWEST_SAMPLES = 3
CONTRAST_GENES = 40
FEWEST_CONTRAST_GENES = 5
FOLD_FOR_IDENTITY = 1.0
FOLD_FOR_PURITY = 3.0
"""Both are log2, after taking off the replicates' spread."""
TURNING_POINT = 0.6
"""How far from its own type towards another a sample must lie to be taken for the other."""
TYPICAL_RANK = 2000
DETECTED = 0.5
"""Markers below this multiple of the `TYPICAL_RANK`th highest gene may be an array's background."""
PROGENITOR = "hematopoietic progenitor"
"""Progenitors form a continuum, and already express some genes of the lineages that they lead to."""


def check(datasets: dict[str, Expression], tree: CellTypeTree, names: Sequence[str] = ()) -> Findings:
    """A row for each finding in the datasets `names`, or in all. The others are only searched for repeats."""
    names = list(names or datasets)
    rows = [(name, *found) for name in names for found in _suspected(datasets[name].by_gene(), tree)]
    rows += _repeated(datasets, names)
    typed = [(name, sample, datasets[name].samples.at[sample, "cell_type"], *rest) for name, sample, *rest in rows]
    table = pd.DataFrame(typed, columns=COLUMNS, dtype=str)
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
    suspicions = sorted(by_markers(values, types, tree), key=attrgetter("strength"))
    suspicions += sorted(by_other_types(values, types, tree), key=attrgetter("strength"))
    strongest = {suspicion.sample: suspicion for suspicion in sorted(suspicions, key=attrgetter("replaced"))}
    for found in (strongest[sample] for sample in types.index if sample in strongest):
        yield found.sample, "other_type" if found.replaced else "impure", found.resembles, found.evidence


def _repeated(datasets: dict[str, Expression], names: Sequence[str]) -> Iterator[tuple[str, str, str, str, str]]:
    """Each repeat that touches these datasets, told from their side."""
    for name, sample, first_name, first_sample, evidence in find_repeats(datasets).itertuples(index=False):
        if name in names:
            yield name, sample, "repeat", f"{first_name}: {first_sample}", evidence
        elif first_name in names:
            yield first_name, first_sample, "repeat", f"{name}: {sample}", f"{evidence}; builds keep this one"


@dataclass(frozen=True)
class Suspicion:
    """A reason to think that a sample is of another type (`replaced`), or holds some of it.

    Attributes:
        strength: Ranks the suspicions of one kind that one test has about a sample.
    """

    sample: str
    resembles: str
    replaced: bool
    strength: float
    evidence: str


@dataclass(frozen=True)
class Lineage:
    """
    Attributes:
        markers: The human ones. Another species has its `type_panels`, taken to be as high.
        pure: The markers' median in pure cells, as a multiple of the `TYPICAL_RANK`th highest gene.
        shared_with: Types that have some of these markers by nature.
    """

    markers: tuple[str, ...]
    pure: float
    shared_with: tuple[str, ...] = ()


LINEAGES = {
    "T cell": Lineage(("CD3D", "CD3G", "CD5", "CD6", "CD28", "ICOS", "THEMIS", "TRAT1", "UBASH3A"), 2),
    "B cell": Lineage(("BANK1", "CD19", "CD22", "CD79A", "FCRL1", "FCRLA", "MS4A1", "PAX5", "VPREB3"), 6),
    "NK cell": Lineage(
        ("KIR2DL3", "KLRC1", "KLRF1", "NCAM1", "NCR1", "SH2D1B"), 2, ("T cell", "other innate lymphoid cell")
    ),
    "monocyte": Lineage(
        ("CD14", "CD163", "CD300E", "FCN1", "MAFB", "MS4A7", "S100A12", "VCAN"),
        6,
        ("myeloid cell",),
    ),
    "neutrophil": Lineage(
        ("ALPL", "CMTM2", "CXCR1", "CXCR2", "FCGR3B", "KCNJ15", "MME", "TNFRSF10C"), 12, ("granulocyte",)
    ),
}

NOT_IN_CD4_CELLS = {"CD8 T cell": ("CD8A", "CD8B"), "regulatory T cell": ("FOXP3", "IKZF2")}
"""Pairs of genes that stay far below the T-cell markers in CD4 T cells, unless the cells are of this type."""


def by_other_types(values: pd.DataFrame, types: pd.Series, tree: CellTypeTree) -> Iterator[Suspicion]:
    """Place each sample between the medians of its own type and another, on the genes that best tell them apart.

    On a log scale that says which type it is. On the linear scale, where mixing is additive, the other type's genes
    give its share: the median of (sample − own) / (other − own).
    """
    linear = (values / values.mean()).to_numpy()
    logs = np.log2(linear + np.nanmedian(np.where(linear > 0, linear, np.nan)) / 4)
    members = {name: np.flatnonzero(types == name) for name in types.unique()}
    centres = {name: known_median(logs[:, rows]) for name, rows in members.items()}
    spreads = {name: known_median(np.abs(logs[:, rows] - centres[name])) for name, rows in members.items()}
    for label, other in permutations(members, 2):
        rows = members[label]
        if len(rows) < FEWEST_SAMPLES or tree.covers(label, other) or tree.covers(other, label):
            continue
        if tree.covers(PROGENITOR, label) and tree.covers(PROGENITOR, other):
            continue
        step = centres[other] - centres[label]
        margin = np.nan_to_num(np.abs(step) - 2 * (spreads[label] + spreads[other]))[:, 0]
        gained, lost = (_best(np.where(sign * step[:, 0] > 0, margin, 0), FOLD_FOR_IDENTITY) for sign in (1, -1))
        if not len(gained) or not len(lost):
            continue
        gain, loss = (known_median(((logs[g][:, rows] - centres[label][g]) / step[g]).T)[:, 0] for g in (gained, lost))
        for row, up, down in zip(rows, gain, loss, strict=True):
            position = (up + down) / 2
            if position > TURNING_POINT and min(up, down) > 0.5:
                evidence = f"{position:.0%} of the way from this dataset's {label} samples to its {other} samples"
                distance = known_mean(np.abs(logs[:, row] - centres[other][:, 0]), axis=0)[0]
                yield Suspicion(values.columns[row], other, True, -distance, evidence)
        # Subsets of one type share cells by nature: some central memory cells are Th17.
        apart = tree.at_level(label, "broad") != tree.at_level(other, "broad")
        genes = gained[margin[gained] > FOLD_FOR_PURITY]
        if apart and len(genes) >= FEWEST_CONTRAST_GENES:
            low, high = (known_median(linear[genes][:, members[name]]) for name in (label, other))
            shares = pd.DataFrame((linear[genes][:, rows] - low) / (high - low), columns=values.columns[rows])
            # Only the true contaminant raises nearly all of its genes, so the lower quartile picks it out.
            for sample, (least, share) in shares.quantile([0.25, 0.5]).items():
                if share > IMPURE and least > IMPURE / 2:
                    evidence = f"{other} genes at {share:.0%} of their level in that type"
                    yield Suspicion(sample, other, False, least, evidence)


def _best(margins: np.ndarray, least: float) -> np.ndarray:
    genes = np.flatnonzero(margins > least)
    best = genes[np.argsort(-margins[genes], kind="stable")[:CONTRAST_GENES]]
    return best if len(best) >= FEWEST_CONTRAST_GENES else best[:0]


def by_markers(values: pd.DataFrame, types: pd.Series, tree: CellTypeTree) -> Iterator[Suspicion]:
    """Look for the markers of other lineages. This needs no other sample, so it also finds a fault that all share."""
    ranks = values.quantile([0.25, 1 - min(0.2, TYPICAL_RANK / len(values))])
    background, typical = ranks.iloc[0], ranks.iloc[1]
    species = species_of(values.index)
    markers = {name: x.markers if species is HUMAN else species.type_panels[name].genes for name, x in LINEAGES.items()}
    in_t_cells = ["CD4", *chain(*NOT_IN_CD4_CELLS.values())]
    # Mice keep CD8B's former name.
    own_names = species.genes.resolve(gene.replace("8B", "8B1") for gene in in_t_cells)
    in_human = dict(zip(own_names, in_t_cells, strict=True))
    wanted = values.index.isin({*in_human, *chain(*markers.values())})
    levels = (values[wanted] - background) / (typical - background).where(typical > background)
    panels = {name: levels.reindex(genes) for name, genes in markers.items()}
    medians = pd.DataFrame({name: panel.median().where(panel.count() >= 3) for name, panel in panels.items()})
    levels = levels.rename(index=in_human)
    shares = medians / [_pure_level(name, medians[name], types, tree, len(values)) for name in LINEAGES]
    for sample, label in types.items():
        share = shares.loc[sample].dropna()
        expected = [name for name in share.index if tree.covers(name, label)]
        lacks_expected = bool(expected) and share[expected[0]] < IMPURE
        for name, found in share.drop(expected).items():
            if tree.covers(label, name) or medians.at[sample, name] < DETECTED:
                continue
            natural = any(tree.covers(broad, label) for broad in (PROGENITOR, *LINEAGES[name].shared_with))
            replaced = lacks_expected and found > TURNING_POINT / 2
            if replaced or (found > IMPURE and not natural):
                lacking = f", and {expected[0]} markers at {max(share[expected[0]], 0):.0%}" if replaced else ""
                evidence = f"{name} markers at {found:.0%} of their level in pure cells{lacking}"
                yield Suspicion(sample, name, replaced, found, evidence)
        if tree.covers("CD4 T cell", label) and share.get("T cell", 0) > TURNING_POINT / 2:
            yield from _in_cd4_cells(sample, label, levels[sample] / medians.at[sample, "T cell"], tree)


def _pure_level(name: str, medians: pd.Series, types: pd.Series, tree: CellTypeTree, genes: int) -> float:
    """A lineage's markers in this dataset's cells of that lineage or, if they lack them, in pure cells generally."""
    usual = LINEAGES[name].pure
    observed = medians[[tree.covers(name, label) for label in types]].dropna()
    if len(observed) and observed.median() > usual / 8:
        return float(observed.median())
    return usual if genes >= WHOLE_TRANSCRIPTOME else np.nan


def _in_cd4_cells(sample: str, label: str, ratios: pd.Series, tree: CellTypeTree) -> Iterator[Suspicion]:
    for name, genes in NOT_IN_CD4_CELLS.items():
        ratio = ratios.reindex(genes).min(skipna=False)
        if ratio > TURNING_POINT and not tree.covers(name, label):
            evidence = f"{' and '.join(genes)} at {ratio:.1f} times the level of T cell markers, or more"
            beside_cd4 = name == "CD8 T cell" and ratios.get("CD4", 0) > IMPURE
            yield Suspicion(sample, name, not beside_cd4, ratio, evidence)
