"""The measured cohorts, and what `tissue` learns from them: mRNA per cell, and the width of its intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from cellbasis.analysis.calibration.scaling import scaled
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import REMAINDER, CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.deconv.runner import run
from cellbasis.deconv.settings import bind
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.deconv.solvers.weighted.levels import cell_sizes
from cellbasis.deconv.solvers.weighted.uncertainty import COVERAGE, bounds
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression

B, CD4, CD8, NK = ["B cell", "plasma cell"], ["CD4 T cell", "regulatory T cell"], ["CD8 T cell"], ["NK cell"]
MONOCYTIC, STROMA = ["monocyte", "macrophage"], ["fibroblast", "endothelial cell"]
DENDRITIC, GRANULOCYTES = ["dendritic cell", "plasmacytoid dendritic cell"], ["neutrophil", "eosinophil", "mast cell"]
LEUKOCYTES = B + CD4 + CD8 + NK + MONOCYTIC + DENDRITIC + GRANULOCYTES


@dataclass(frozen=True)
class Measure:
    """What one cohort measured.

    Attributes:
        classes: For measured columns, joined by `+`, the matrix's columns that stand for the same cells.
        relative: Whether both sides become shares of these classes.
        has_repeats: Whether some tumours were sequenced twice.
    """

    folder: str
    classes: dict[str, list[str]]
    relative: bool = False
    has_repeats: bool = False


MEASURES = {
    "colorectal, leukocytes": Measure("tumours/tcga_coadread", {"leukocytes": LEUKOCYTES}),
    "colorectal, purity": Measure("tumours/tcga_coadread", {"purity": [REMAINDER]}),
    "ovary, four classes": Measure(
        "tumours/ovary_hippen",
        {"T cells": CD4 + CD8, "B cells+Plasma cells": B, "NK cells": NK, "Monocytes+Macrophages": MONOCYTIC},
        relative=True,
    ),
    "ovary, macrophages": Measure("tumours/ovary_lee", {"Macrophages": MONOCYTIC}, has_repeats=True),
    "lavage, eosinophils": Measure("tumours/bal_asthma", {"EOS.pct": ["eosinophil"]}),
    "lavage, other cells": Measure(
        "tumours/bal_asthma", {"NEUT.pct": ["neutrophil"], "LYM.pct": B + CD4 + CD8 + NK, "MONO.pct": MONOCYTIC}
    ),
    "melanoma": Measure("cohorts/racle_melanoma", {"B cell": B, "NK cell": NK, "T cell CD4+": CD4, "T cell CD8+": CD8}),
    "lymphoma": Measure(
        "cohorts/newman_gse65135_lymphoma", {"B_cells": B, "CD4_T_cells": CD4, "CD8_T_cells": CD8}, relative=True
    ),
}
TAUGHT_BY = ["colorectal, leukocytes", "colorectal, purity", "ovary, macrophages"]
"""These were measured on whole tissue. The others only test, since dissociation loses some types more than others."""
LEARNT = [[REMAINDER], STROMA]
"""The columns that share each learnt factor. The rest keep those of blood."""
PRIOR_SD = 1.0
"""Of a factor's natural log."""
ROUNDS = 2
"""A factor all but divides its column's estimate. The second round allows for what is left."""


@dataclass(frozen=True, eq=False)
class Tumours:
    """A measure's samples, with samples × classes of the `truth`."""

    measure: Measure
    expression: Expression
    truth: pd.DataFrame

    @classmethod
    def read(cls, data: Path, measure: Measure) -> Self:
        folder = data / measure.folder
        options = ReadOptions(unit="counts", log="none") if folder.parent.name == "tumours" else ReadOptions()
        measured = pd.read_csv(folder / "measured.tsv", sep="\t", index_col=0)
        truth = pd.DataFrame(
            {
                name: measured[name.split("+") if name not in measured else [name]].sum(axis=1)
                for name in measure.classes
            }
        )
        expression = read_expression(folder / "expression.tsv.gz", options).select(truth.index)
        return cls(measure, expression, _shares(truth) if measure.relative else truth)

    def select(self, samples: pd.Index) -> Self:
        return replace(self, expression=self.expression.select(samples), truth=self.truth.loc[samples])

    def samples_of_fold(self, fold: int, folds: int) -> pd.Index:
        """A tumour that was sequenced twice has one measurement, which keeps both samples in one fold."""
        tumours = self.truth.groupby(list(self.truth), sort=False).ngroup() if self.measure.has_repeats else None
        return self.truth.index[(np.arange(len(self.truth)) if tumours is None else tumours) % folds == fold]

    def in_classes(self, shares: pd.DataFrame) -> pd.DataFrame:
        sums = pd.DataFrame({name: shares.filter(parts).sum(axis=1) for name, parts in self.measure.classes.items()})
        return _shares(sums) if self.measure.relative else sums

    def intervals(self, basis: Basis) -> pd.DataFrame:
        """For each sample and class, as a share of all cells: `low`, `high`, the `estimate` and the `truth`."""
        homes = {column: name for name, columns in self.measure.classes.items() for column in columns}
        result = deconvolve(self.expression, basis, {column: homes.get(column, "rest") for column in basis.values})
        table = result.intervals.set_index(["sample", "cell_type"])
        return table.assign(estimate=result.proportions.stack(), truth=self.truth.stack()).dropna()


def read_measured(data: Path) -> dict[str, Tumours]:
    return {name: Tumours.read(data, measure) for name, measure in MEASURES.items()}


def deconvolve(expression: Expression, basis: Basis, groups: dict[str, str] | None = None) -> Deconvolution:
    settings = bind(Settings(permutations=0), basis, expression, CellTypeTree.builtin())
    return run(expression, basis, replace(settings, groups=groups or {}), threads=1)


def taught(basis: Basis, cohorts: Mapping[str, Tumours]) -> Basis:
    """The matrix with the mRNA per cell that fits these cohorts best, and intervals that hold in each."""
    members = np.array([basis.values.columns.isin(columns) for columns in LEARNT], float)
    moved = np.zeros(len(LEARNT))
    for _ in range(ROUNDS):
        step, exponent = _best_step(basis, cohorts, members, moved)
        basis, moved = scaled(basis, pd.Series(np.exp(step @ members), basis.values.columns)), moved + step
    basis = _with_layer(basis, layers.CELL_SIZE, exponent=exponent)

    narrow = _with_layer(basis, layers.INTERVALS, width=0.0)
    widths = [_least_width(each.intervals(narrow)) for each in cohorts.values()]
    return _with_layer(basis, layers.INTERVALS, width=max(widths))


def _least_width(intervals: pd.DataFrame) -> float:
    """From intervals that hold only the fit's own error."""
    estimates = intervals["estimate"].clip(upper=1)
    errors = np.maximum(intervals["high"] - estimates, estimates - intervals["low"])
    widths = np.arange(0, np.pi / 2, 0.01)
    return next(w for w in widths if intervals["truth"].between(*bounds(estimates, errors, w)).mean() >= COVERAGE)


def _best_step(
    basis: Basis, cohorts: Mapping[str, Tumours], members: np.ndarray, moved: np.ndarray
) -> tuple[np.ndarray, float]:
    """The change in each log factor, which has `moved` from its prior already, and the exponent of cell size."""
    fitted = {name: deconvolve(each.expression, basis).proportions for name, each in cohorts.items()}

    def loss(unknowns: np.ndarray) -> float:
        """Minus the log posterior. Errors in arcsin √p are normal, with a variance of each cohort's own."""
        total = np.square((moved + unknowns[:-1]) / PRIOR_SD).sum()
        for name, shares in fitted.items():
            cells = shares / np.exp(unknowns[:-1] @ members) / cell_sizes(shares.to_numpy(), basis, unknowns[-1])
            sides = cohorts[name].in_classes(_shares(cells)), cohorts[name].truth
            estimated, truth = (np.arcsin(np.sqrt(side.to_numpy().clip(0, 1))) for side in sides)
            total += len(truth) * np.log(np.square(estimated - truth).mean())
        return total / 2

    best = minimize(loss, np.zeros(len(members) + 1), tol=1e-2).x
    return best[:-1], best[-1]


def _with_layer(basis: Basis, name: str, **values: float) -> Basis:
    return replace(basis, layers=basis.layers | {name: pd.DataFrame(values, [0])})


def _shares(table: pd.DataFrame) -> pd.DataFrame:
    return table.div(table.sum(axis=1), axis=0)
