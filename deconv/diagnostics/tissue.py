"""Telling from its genes that a sample is not of the tissue that a basis was made for.

A good fit does not rule that out, since a few immune genes can carry it. Each panel is compared with genes that
every leukocyte expresses, so the test holds in any unit.
"""

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.deconv.solvers.interface import Floats, Mask

LEUKOCYTE = ["ARHGDIB", "CD37", "CD53", "CORO1A", "HCLS1", "LAPTM5", "LCP1", "PTPRC", "RAC2"]
STROMA = ["C1S", "CALD1", "CAV1", "COL1A1", "COL1A2", "COL3A1", "COL4A1", "COL4A2", "DCN", "IGFBP5", "LUM", "MGP"]
NEUTROPHIL = ["ALPL", "CMTM2", "CXCR1", "CXCR2", "FCGR3B", "KCNJ15", "MGAM", "MME", "PROK2", "TNFRSF10C"]
# Genes of the eye, testis, brain and kidney: what a platform shows for them is its background.
SILENT = ["AIPL1", "CRX", "CRYBA4", "GNAT1", "NPHS1", "PDC", "PRM1", "PRM2", "RHO", "SAG", "SLC17A6", "TNP1"]
PANEL = pd.Index([*LEUKOCYTE, *STROMA, *NEUTROPHIL, *SILENT])

MIN_PANEL_GENES = 3
SOLID_RATIO = 0.5
SOLID_RATIO_ABOVE_BACKGROUND = 0.04
WHOLE_BLOOD_RATIO = 0.1


def wrong_tissue(panel_values: Floats, basis: Basis) -> dict[str, Mask]:
    """Flags for samples × `PANEL`. A basis that states no tissue is taken for blood if its columns are known types."""
    tissue = (basis.tissue or "").lower()
    for_blood = "blood" in tissue or "pbmc" in tissue or (not tissue and len(basis.cell_types) == basis.values.shape[1])
    for_pbmc_alone = ("pbmc" in tissue or "mononuclear" in tissue) and "whole" not in tissue
    panels = (LEUKOCYTE, STROMA, NEUTROPHIL, SILENT)
    leukocyte, stroma, neutrophil, background = (_level(panel_values[:, PANEL.isin(genes)]) for genes in panels)
    solid = stroma > SOLID_RATIO * leukocyte
    # Where the background is known, the little stroma of a lymph node shows too.
    solid |= stroma - background > SOLID_RATIO_ABOVE_BACKGROUND * np.abs(leukocyte - background)
    # Blood has no stroma, so what an array shows for it is background.
    whole = neutrophil - np.nan_to_num(stroma) > WHOLE_BLOOD_RATIO * leukocyte
    return {"solid_tissue": solid & for_blood, "whole_blood": whole & ~solid & for_pbmc_alone}


def _level(values: Floats) -> Floats:
    measured = np.isfinite(values).sum(axis=1) >= MIN_PANEL_GENES
    medians = np.full(len(values), np.nan)
    if measured.any():
        medians[measured] = np.nanmedian(values[measured], axis=1)
    return medians
