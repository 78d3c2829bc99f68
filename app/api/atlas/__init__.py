"""`cellbasis.atlas`: Monaco's transcriptome analyses on stored sorted datasets."""

from cellbasis.analysis.atlas.tree import newick
from cellbasis.api.atlas.analyses import coexpression, compare, composition, housekeeping, map, markers, modules, tree
from cellbasis.api.atlas.enrichment import enrich
from cellbasis.api.atlas.overview import report, survey

__all__ = [
    "coexpression",
    "compare",
    "composition",
    "enrich",
    "housekeeping",
    "map",
    "markers",
    "modules",
    "newick",
    "report",
    "survey",
    "tree",
]
