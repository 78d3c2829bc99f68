"""Telling from its genes that a sample is not of the tissue that a basis was made for, or holds cells that it lacks.

A good fit does not rule that out, since a few immune genes can carry it, and sepsis fits worse than a tumour may. So
each kind of foreign cell has a panel of genes that no mature blood cell expresses. The panel's level over the level
that it has in such cells is their amount of RNA, in the same unit as the amount of leukocytes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.biology import GenePanel, species_of
from cellbasis.core.celltypes import REMAINDER, CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.flags import summaries
from cellbasis.core.messages import Note
from cellbasis.deconv.flags import joined
from cellbasis.deconv.preparation import per_transcript
from cellbasis.deconv.solvers.interface import Floats, Mask
from cellbasis.deconv.solvers.weighted import layers

MIN_PANEL_GENES = 3
LEAST_LEUKOCYTES = 1 / 8
"""Of all cells. Platforms and cell types move this estimate threefold, so it alone shows only the clearest cases."""
SOME_STROMA, SOME_TISSUE, MUCH_OF_A_TYPE, SOME_DIVIDING, SOME_FOLLICLES = 0.08, 0.4, 0.1, 0.4, 0.03
"""As multiples of the leukocytes' RNA."""


@dataclass(frozen=True, eq=False)
class Origin:
    """What each sample shows.

    Attributes:
        is_known: The table has the genes to tell.
        is_foreign: It is mostly solid tissue, progenitors or other cells that are not leukocytes.
        dividing: The RNA of dividing cells over that of leukocytes. High in cell lines, but also in plasmablasts.
        has_much: For each of the common types of blood cell, whether the sample holds much of it.
    """

    is_known: Mask
    is_foreign: Mask
    dividing: Floats
    has_solid_tissue: Mask
    has_much: dict[str, Mask]

    @classmethod
    def of(cls, expression: Expression, markers: pd.Index, samples: np.ndarray) -> Self:
        """For the samples at these positions. In a table that lacks the silent genes, `markers` show the background."""
        species = species_of(markers)
        panels = species.panels
        genes = pd.Index(sorted({gene for panel in (panels | species.type_panels).values() for gene in panel.genes}))
        values = per_transcript(expression, genes)[samples]
        background = _median(values, genes, panels["silent"])
        if (unmeasured := np.isnan(background)).any():
            background[unmeasured] = _lowest_tenth(per_transcript(expression, markers)[samples[unmeasured]])
        signal = values - background[:, None]

        def amount(panel: GenePanel) -> Floats:
            return np.maximum(_median(signal, genes, panel), 0) / panel.tpm

        def foreign_amount(name: str) -> Floats:
            """Absent genes count as silent. A filter leaves only a panel's highest genes, which would mislead."""
            return np.maximum(_median(np.nan_to_num(signal), genes, panels[name]), 0) / panels[name].tpm

        leukocytes, cells, stroma = amount(panels["leukocyte"]), amount(panels["any_cell"]), foreign_amount("stroma")
        tissue = np.max([stroma, foreign_amount("epithelium"), foreign_amount("adherent")], axis=0)
        is_foreign = np.maximum(tissue, foreign_amount("progenitor")) > leukocytes
        is_foreign |= leukocytes < LEAST_LEUKOCYTES * cells
        is_solid = (stroma > SOME_STROMA * leukocytes) | (tissue > SOME_TISSUE * leukocytes)
        if "follicle" in panels:  # so little must also stand clear of an array's background
            is_solid |= foreign_amount("follicle") > SOME_FOLLICLES * leukocytes + background / panels["follicle"].tpm
        much = np.where(is_foreign, np.inf, MUCH_OF_A_TYPE * leukocytes)
        has_much = {name: amount(panel) > much for name, panel in species.type_panels.items()}
        dividing = foreign_amount("dividing") / (leukocytes + 1e-30)
        return cls(np.isfinite(leukocytes), is_foreign, dividing, is_solid, has_much)

    def flags(self, basis: Basis, misfit: Floats | None, is_far: Mask) -> dict[str, Mask]:
        """`misfit` is a model's residual variance over what its reference allows, and `is_far` where it is too high."""
        lacking = _lacking(basis)
        tissue = (basis.tissue or "").lower()
        for_pbmc = "neutrophil" in lacking or (("pbmc" in tissue or "mononuclear" in tissue) and "whole" not in tissue)
        missing = {f"missing_type:{name}": self.has_much[name] for name in lacking}
        missing["whole_blood"] = self.has_much["neutrophil"] & ~self.has_solid_tissue & for_pbmc
        if not is_for_blood(basis):
            return missing | {"poor_fit" if is_for_tissue(basis) else "not_blood": is_far}
        is_cell_line = (self.dividing > 1) & (False if misfit is None else misfit > 1)
        not_blood = self.is_foreign | is_cell_line | (is_far & ~self.is_known)
        return missing | {
            "not_blood": not_blood,
            "solid_tissue": self.has_solid_tissue,
            "dividing_cells": (self.dividing > SOME_DIVIDING) & ~not_blood,
            "poor_fit": is_far & ~not_blood,
        }


def _lacking(basis: Basis) -> list[str]:
    """The broadest common types that no column stands for."""
    tree = CellTypeTree.builtin()
    known = [name for name in basis.cell_types.values() if name in tree]
    lacking = [
        name
        for name in basis.species.type_panels
        if not any(tree.covers(own, name) or tree.covers(name, own) for own in known)
    ]
    if len(known) < basis.values.shape[1]:
        # A column of unknown type may be anything, but one of neutrophils would have brought some of their genes.
        has_genes = basis.values.index.isin(basis.species.type_panels["neutrophil"].genes).any()
        return ["neutrophil"] * ("neutrophil" in lacking and not has_genes)
    return [name for name in lacking if not set(tree.path(name)[1:]) & set(lacking)]


def is_for_tissue(basis: Basis) -> bool:
    """Whether some column stands for cells that are not blood."""
    tree = CellTypeTree.builtin()
    return any(name == REMAINDER or (name in tree and tree.is_non_blood(name)) for name in basis.cell_types.values())


def is_for_blood(basis: Basis) -> bool:
    """A basis that states no tissue is taken for blood if its columns are known blood cells."""
    tissue = (basis.tissue or "").lower()
    is_known = not tissue and len(basis.cell_types) == basis.values.shape[1]
    return ("blood" in tissue or "pbmc" in tissue or is_known) and not is_for_tissue(basis)


def withholds(basis: Basis) -> bool:
    """A matrix whose intervals were set on blood promises an accuracy that it cannot keep on anything else."""
    return layers.INTERVALS in basis.layers and bool(basis.tissue) and is_for_blood(basis)


def _median(values: Floats, genes: pd.Index, panel: GenePanel) -> Floats:
    """NaN for a sample that has too few of the panel's genes."""
    ascending = np.sort(values[:, genes.isin(panel.genes)])
    counts = np.isfinite(ascending).sum(axis=1, keepdims=True)
    middle = np.take_along_axis(ascending, np.hstack([(counts - 1) // 2, counts // 2]), axis=1).mean(axis=1)
    return np.where(counts[:, 0] >= min(MIN_PANEL_GENES, len(panel.genes)), middle, np.nan)


def _lowest_tenth(values: Floats) -> Floats:
    ranks = np.isfinite(values).sum(axis=1, keepdims=True) // 10
    return np.take_along_axis(np.sort(values), ranks, axis=1)[:, 0]


def foreseen_warnings(expression: Expression, basis: Basis) -> tuple[Note, ...]:
    """The warnings that the samples' genes alone call for. A fit may add others."""
    samples = np.arange(expression.values.shape[1])
    raised = Origin.of(expression, basis.values.index, samples).flags(basis, None, np.zeros(len(samples), bool))
    withheld = int(raised["not_blood"].sum()) if withholds(basis) else 0
    return summaries(joined(raised, len(samples)), withheld)
