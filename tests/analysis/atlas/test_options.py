import inspect

import pytest

from cellbasis import atlas
from cellbasis.analysis.atlas.abundant import find_housekeeping, mrna_composition
from cellbasis.analysis.atlas.differential import find_markers
from cellbasis.analysis.atlas.modules import coexpression_modules, marker_modules
from cellbasis.analysis.atlas.samplemap import sample_map
from cellbasis.analysis.atlas.tree import cell_type_tree
from cellbasis.core.keywords import declared


@pytest.mark.parametrize(
    ("group", "analysis"),
    [
        (atlas.MarkerKeywords, find_markers),
        (atlas.ModuleKeywords, marker_modules),
        (atlas.NetworkKeywords, coexpression_modules),
        (atlas.HousekeepingKeywords, find_housekeeping),
        (atlas.CompositionKeywords, mrna_composition),
        (atlas.MapKeywords, sample_map),
        (atlas.TreeKeywords, cell_type_tree),
    ],
)
def test_help_shows_the_defaults_that_are_used(group, analysis):
    used = inspect.signature(analysis).parameters
    shown = {name: meaning.default for name, meaning in declared(group).items() if name not in ("level", "cell_types")}
    assert shown == {name: used[name].default for name in shown}
