"""How far each dataset reads each gene above or below the others, judged by the cell types that they share."""

import numpy as np
import pandas as pd

from cellbasis.analysis.stats.limma import DesignCells, fit_linear
from cellbasis.core.celltypes import CellTypeTree


def dataset_offsets(logs: np.ndarray, samples: pd.DataFrame, tree: CellTypeTree) -> pd.DataFrame:
    """Genes × datasets, from the model log expression = cell type + dataset. Their mean over the samples is 0.

    Datasets are linked by identical types first. Those still apart are linked by broad class (naive B cells in one,
    B cells in another), unless they hold one class only: its markers would then be taken for the offset.
    """
    block, datasets = pd.factorize(samples["dataset"])
    if len(datasets) == 1:
        return pd.DataFrame()
    group, cell_types = pd.factorize(samples["cell_type"])
    cells = DesignCells.of(logs, group, block)
    offsets = _effects(cells)

    part = cells.components()[cells.block]
    broad = pd.factorize(cell_types.map(lambda name: tree.at_level(name, "broad")))[0][cells.group]
    varied = (pd.Series(broad).groupby(part).transform("nunique") > 1).to_numpy()
    if len(set(part[varied])) > 1:
        parts = pd.factorize(part[varied])[0]
        levelled = (cells.mean - offsets)[:, varied]
        classes = pd.factorize(broad[varied])[0]
        offsets[:, varied] += _effects(
            DesignCells(cells.count[:, varied], levelled, cells.squares[:, varied], classes, parts)
        )

    offsets -= ((offsets * cells.count).sum(axis=1) / cells.count.sum(axis=1).clip(1))[:, None]
    return pd.DataFrame(offsets[:, np.unique(cells.block, return_index=True)[1]], columns=datasets)


def _effects(cells: DesignCells) -> np.ndarray:
    """Each cell's block effect, centred within the blocks that are linked. It is 0 for a gene that cannot show it."""
    effects = np.zeros_like(cells.mean)
    part = cells.components()[cells.block]
    for members in (part == number for number in np.unique(part)):
        group, block = (pd.factorize(codes[members])[0] for codes in (cells.group, cells.block))
        connected = DesignCells(
            cells.count[:, members], cells.mean[:, members], cells.squares[:, members], group, block
        )
        if (genes := connected.estimable()).any():
            found = fit_linear(connected.rows(genes)).blocks[:, block]
            effects[np.ix_(genes, members)] = found - np.average(found, weights=connected.count[genes], axis=1)[:, None]
    return effects
