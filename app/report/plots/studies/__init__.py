"""Figures for the analyses of a study."""

from collections.abc import Callable

from matplotlib.figure import Figure

from cellbasis.core.records import Findings
from cellbasis.report.plots.studies.effects import differential_figures, meta_figures
from cellbasis.report.plots.studies.groups import comparison_figures
from cellbasis.report.plots.studies.impact import impact_figures, review_figures

FIGURES: dict[str, Callable[[Findings], dict[str, Figure]]] = {
    "comparison": comparison_figures,
    "differential": differential_figures,
    "impact": impact_figures,
    "meta": meta_figures,
    "review": review_figures,
}
