"""Telling from its genes that a sample is not of the tissue that a basis was made for.

A good fit does not rule that out, since a few immune genes can carry it, and sepsis fits worse than a tumour may. So
each kind of foreign cell has a panel of genes that no mature blood cell expresses. The panel's level over the level
that it has in such cells is their amount of RNA, in the same unit as the amount of leukocytes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import REMAINDER, CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.deconv.preparation.prepare import per_transcript
from cellbasis.deconv.solvers.interface import Floats, Mask
from cellbasis.deconv.solvers.weighted import layers


@dataclass(frozen=True)
class GenePanel:
    """Genes, and a round figure for their median TPM in the cells that they stand for."""

    genes: str
    tpm: float = 1.0


LEUKOCYTE = GenePanel("ARHGDIB CD37 CD53 CORO1A HCLS1 LAPTM5 LCP1 PTPRC RAC2", 600)
NEUTROPHIL = GenePanel("ALPL CMTM2 CXCR1 CXCR2 FCGR3B KCNJ15 MGAM MME PROK2 TNFRSF10C", 600)
ANY_CELL = GenePanel(
    "ATP5F1C COPS5 COX6B1 EIF4G1 GPS1 MAP2K2 NDUFB11 NDUFS5 NDUFV1 PHB2 PSMC5 PSMD6 RALY SNRPD3 VPS28", 80
)
STROMA = GenePanel("C1S CALD1 CAV1 COL1A1 COL1A2 COL3A1 COL4A1 COL4A2 DCN IGFBP5 LUM MGP", 300)
EPITHELIUM = GenePanel("CDH1 CLDN4 CLDN7 DSP ELF3 EPCAM KRT8 KRT18 KRT19 S100A14 SFN", 120)
ADHERENT = GenePanel("BCAR1 CNN3 CTTN FAT1 GNG12 LAMB1 MYO1B NCKAP1 PARD3 PLS3 PTPRF RAI14 S100A16 TEAD1 TJP1 YAP1", 40)
PROGENITOR = GenePanel("BEX1 CD34 CDCP1 CRHBP CYTL1 EGFL7 ERG KIT MEIS1 MYCN NPR3 PROM1 SMIM24 SPINK2", 90)
DIVIDING = GenePanel("ASPM BIRC5 CCNB1 CCNB2 CDC20 CDK1 CENPF KIF20A MKI67 TOP2A TPX2 UBE2C", 110)
# Genes of the eye, testis, brain and kidney: what a platform shows for them is its background.
SILENT = GenePanel("AIPL1 CRX CRYBA4 GNAT1 NPHS1 PDC PRM1 PRM2 RHO SAG SLC17A6 TNP1")
PANELS = LEUKOCYTE, NEUTROPHIL, ANY_CELL, STROMA, EPITHELIUM, ADHERENT, PROGENITOR, DIVIDING, SILENT
GENES = pd.Index([gene for panel in PANELS for gene in panel.genes.split()])

MIN_PANEL_GENES = 3
LEAST_LEUKOCYTES = 1 / 8
"""Of all cells. Platforms and cell types move this estimate threefold, so it alone shows only the clearest cases."""
SOME_STROMA, SOME_TISSUE, SOME_NEUTROPHILS, SOME_DIVIDING = 0.08, 0.4, 0.1, 0.4
"""As multiples of the leukocytes' RNA."""


@dataclass(frozen=True, eq=False)
class Origin:
    """What each sample shows.

    Attributes:
        is_known: The table has the genes to tell.
        is_foreign: It is mostly solid tissue, progenitors or other cells that are not leukocytes.
        dividing: The RNA of dividing cells over that of leukocytes. High in cell lines, but also in plasmablasts.
    """

    is_known: Mask
    is_foreign: Mask
    dividing: Floats
    has_solid_tissue: Mask
    has_neutrophils: Mask

    @classmethod
    def of(cls, expression: Expression, markers: pd.Index, samples: np.ndarray) -> Self:
        """For the samples at these positions. In a table that lacks the silent genes, `markers` show the background."""
        values = per_transcript(expression, GENES)[samples]
        background = _median(values, SILENT)
        if (unmeasured := np.isnan(background)).any():
            background[unmeasured] = _lowest_tenth(per_transcript(expression, markers)[samples[unmeasured]])
        signal = values - background[:, None]

        def amount(panel: GenePanel) -> Floats:
            return np.maximum(_median(signal, panel), 0) / panel.tpm

        def foreign_amount(panel: GenePanel) -> Floats:
            """Absent genes count as silent. A filter leaves only a panel's highest genes, which would mislead."""
            return np.maximum(_median(np.nan_to_num(signal), panel), 0) / panel.tpm

        leukocytes, stroma = amount(LEUKOCYTE), foreign_amount(STROMA)
        tissue = np.max([stroma, foreign_amount(EPITHELIUM), foreign_amount(ADHERENT)], axis=0)
        is_foreign = np.maximum(tissue, foreign_amount(PROGENITOR)) > leukocytes
        is_foreign |= leukocytes < LEAST_LEUKOCYTES * amount(ANY_CELL)
        is_solid = (stroma > SOME_STROMA * leukocytes) | (tissue > SOME_TISSUE * leukocytes)
        has_neutrophils = amount(NEUTROPHIL) > SOME_NEUTROPHILS * leukocytes
        return cls(
            np.isfinite(leukocytes),
            is_foreign,
            foreign_amount(DIVIDING) / (leukocytes + 1e-30),
            is_solid,
            has_neutrophils,
        )

    def flags(self, basis: Basis, misfit: Floats | None, is_far: Mask) -> dict[str, Mask]:
        """`misfit` is a model's residual variance over what its reference allows, and `is_far` where it is too high."""
        if not is_for_blood(basis):
            return {"poor_fit" if is_for_tissue(basis) else "not_blood": is_far}
        is_cell_line = (self.dividing > 1) & (False if misfit is None else misfit > 1)
        not_blood = self.is_foreign | is_cell_line | (is_far & ~self.is_known)
        tissue = (basis.tissue or "").lower()
        for_pbmc_alone = ("pbmc" in tissue or "mononuclear" in tissue) and "whole" not in tissue
        return {
            "not_blood": not_blood,
            "solid_tissue": self.has_solid_tissue,
            "dividing_cells": (self.dividing > SOME_DIVIDING) & ~not_blood,
            "whole_blood": self.has_neutrophils & ~self.has_solid_tissue & for_pbmc_alone,
            "poor_fit": is_far & ~not_blood,
        }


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


def _median(values: Floats, panel: GenePanel) -> Floats:
    """NaN for a sample that has too few of the panel's genes."""
    ascending = np.sort(values[:, GENES.isin(panel.genes.split())])
    counts = np.isfinite(ascending).sum(axis=1, keepdims=True)
    middle = np.take_along_axis(ascending, np.hstack([(counts - 1) // 2, counts // 2]), axis=1).mean(axis=1)
    return np.where(counts[:, 0] >= MIN_PANEL_GENES, middle, np.nan)


def _lowest_tenth(values: Floats) -> Floats:
    ranks = np.isfinite(values).sum(axis=1, keepdims=True) // 10
    return np.take_along_axis(np.sort(values), ranks, axis=1)[:, 0]
