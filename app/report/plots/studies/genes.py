"""Volcano plots of the genes, overall or within each cell type."""

import numpy as np
from matplotlib.figure import Figure

from cellbasis.analysis.studies.result import SIGNIFICANCE
from cellbasis.core.records import Findings
from cellbasis.report.plots.rows import label
from cellbasis.report.plots.studies.forests import MOST_CONTRASTS, contrast_name
from cellbasis.report.plots.studies.panels import panel_grid
from cellbasis.report.plots.style import INK, MUTED, PALETTE, cell_type_colours

NAMED_GENES = 6


def differential_figures(findings: Findings) -> dict[str, Figure]:
    table = findings.table
    if table.empty:
        return {}
    keys = [key for key in ("cell_type", "term", "time", "group") if key in table]
    parts = [rows for _, rows in table.groupby(keys, dropna=False)][:MOST_CONTRASTS]
    figure, panels = panel_grid(len(parts), *((5.0, 3.8) if len(parts) == 1 else (3.0, 2.7)))
    for axes, rows in zip(panels, parts, strict=True):
        first, x, y = rows.iloc[0], rows["log2_fold_change"], -np.log10(rows["p"].clip(lower=1e-300))
        significant, colour, title = rows["q"] < SIGNIFICANCE, PALETTE[0], contrast_name(first)
        if name := first.get("cell_type"):
            colour = cell_type_colours([name])[name]
            title = f"{label(name, 26)}{' (too few samples)' * bool(first['caution'])}\n{title}"
        axes.scatter(x[~significant], y[~significant], 4, MUTED, alpha=0.4, linewidths=0, rasterized=True)
        axes.scatter(x[significant], y[significant], 9, colour, linewidths=0, rasterized=True)
        named: list[np.ndarray] = []
        for place in rows.index[significant][: 5 * NAMED_GENES]:
            spot = np.array([x[place] / (np.ptp(x) or 1) / 0.2, y[place] / y.max() / 0.06])
            if len(named) < NAMED_GENES and all(np.abs(spot - other).max() > 1 for other in named):
                named.append(spot)
                text = label(rows.loc[place, "gene"], 16)
                axes.annotate(text, (x[place], y[place]), (0, 3), textcoords="offset points", ha="center", fontsize=7.5)
        axes.margins(0.08)
        axes.set_title(title, fontsize=9, color=INK)
    figure.supxlabel(f"Log2 fold change; in colour where q < {SIGNIFICANCE}", fontsize=9, color=INK)
    figure.supylabel("−log10 p", fontsize=9, color=INK)
    return {"volcano": figure}
