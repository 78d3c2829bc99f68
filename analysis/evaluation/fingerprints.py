"""Recognise the samples that a matrix was fitted on, whatever they are called now.

Each sample leaves short hashes of its expression and one of its measured proportions. The second kind also finds the
same donors on another platform, which are no independent test either.
"""

import json
import zlib
from functools import cache
from importlib.resources import files

import numpy as np

from cellbasis.analysis.evaluation.matching import makes_up, measured_totals, widest
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Cohort, Expression, Measured
from cellbasis.core.hashing import hash_document

PANELS = 4
PANEL_GENES = 40
HASHED_GENES = 10
LOG2_STEP = 0.05
HASHED_TYPES = ("B cell", "NK cell", "monocyte")
DONORS_NEEDED = 3
"""Three proportions can agree by chance in one donor, but hardly in three."""


def fingerprint(cohort: Cohort) -> tuple[str, ...]:
    """What to add to `Basis.fitted_on` when this cohort's measurements have shaped a matrix."""
    expression = cohort.expression
    if cohort.measured is not None:
        measured = cohort.measured.values.dropna(how="all").index
        expression = expression.select(expression.values.columns.intersection(measured))
    return tuple(sorted(_of_expression(expression) | _of_measurements(cohort.measured)))


def fitted_on(basis: Basis) -> tuple[str, ...]:
    """The matrix's own fingerprints, and those of the S13 donors if it is a copy of a published ABIS matrix."""
    return tuple(sorted({*basis.fitted_on, *(_published()["samples"] if is_published_abis(basis) else ())}))


def was_fitted_on(basis: Basis, cohort: Cohort) -> bool:
    """Whether measurements of any of these samples shaped the matrix, so that its accuracy on them is flattered."""
    known = set(fitted_on(basis))
    if not known:
        return False
    donors = _of_measurements(cohort.measured)
    if donors and len(donors & known) >= min(DONORS_NEEDED, len(cohort.expression.samples)):
        return True
    return not known.isdisjoint(_of_expression(cohort.expression))


def known_study(cohort: Cohort) -> str:
    """The accession of the S13 donors, whose samples are often passed around without it."""
    return "GSE107011" if set(_published()["samples"]).intersection(_of_expression(cohort.expression)) else ""


def is_published_abis(basis: Basis) -> bool:
    """Told from the values, since a copy that is imported from a file says nothing of its origin."""
    shapes = column_shapes(basis)
    return 2 * len(shapes.intersection(_published()["columns"])) > len(shapes)


def column_shapes(basis: Basis) -> set[str]:
    """A hash of the ratios among each column's highest values, which no name, order or scale changes."""
    highest = -np.sort(-basis.values.to_numpy(), axis=0)[:4]
    return {_short("column", np.round(top / (top[0] or 1), 3).tolist()) for top in highest.T}


@cache
def _published() -> dict[str, list[str]]:
    text = files("cellbasis.analysis.evaluation").joinpath("data/abis_fingerprints.json").read_text(encoding="utf-8")
    return dict(json.loads(text))


def _of_expression(expression: Expression) -> set[str]:
    """Ratios among the highest genes of a few panels. Panels go by a hash of the name, so row order plays no part."""
    ranked = sorted((zlib.crc32(str(gene).encode()), gene) for gene in expression.values.index.unique())
    found = set()
    for panel in range(PANELS):
        genes = [gene for code, gene in ranked if code % PANELS == panel][:PANEL_GENES]
        values = expression.values.loc[genes].groupby(level=0).max()
        names = values.index.to_numpy()
        for sample in values.to_numpy(dtype=float, na_value=0.0).T:
            top = np.sort(np.argsort(-sample, kind="stable")[:HASHED_GENES])
            if len(top) and sample[top].min() > 0:
                steps = np.rint(np.log2(sample[top] / sample[top].max()) / LOG2_STEP).astype(int).tolist()
                if len(set(steps)) > HASHED_GENES // 2:  # values at an array's floor are alike in every sample
                    found.add(_short("expression", [names[top].tolist(), steps]))
    return found


def _of_measurements(measured: Measured | None) -> set[str]:
    if measured is None:
        return set()
    tree = CellTypeTree.builtin()
    totals = measured_totals(measured, tree)
    parts = {name: widest([part for part in totals if tree.covers(name, part)], tree) for name in HASHED_TYPES}
    if not all(makes_up(name, subsets, tree) for name, subsets in parts.items()):
        return set()
    values = np.column_stack([totals[subsets].sum(axis=1, skipna=False) for subsets in parts.values()])
    # The odd offset keeps round numbers away from the edges of the bins. Whole percentages are too common to tell by.
    per_mille = np.floor(values[np.isfinite(values).all(axis=1)] * 1000 + 0.4567).astype(int)
    return {_short("measured", donor.tolist()) for donor in per_mille if (donor % 10).any()}


def _short(kind: str, content: object) -> str:
    return kind[0] + hash_document(content)[:15]
