import inspect

import pytest

from cellbasis.analysis.atlas import options
from cellbasis.analysis.atlas.differential import find_markers
from cellbasis.analysis.atlas.housekeeping import find_housekeeping
from cellbasis.analysis.atlas.modules import coexpression_modules, marker_modules
from cellbasis.core.keywords import declared


@pytest.mark.parametrize(
    ("group", "analysis"),
    [
        (options.MarkerKeywords, find_markers),
        (options.ModuleKeywords, marker_modules),
        (options.NetworkKeywords, coexpression_modules),
        (options.HousekeepingKeywords, find_housekeeping),
    ],
)
def test_help_shows_the_defaults_that_are_used(group, analysis):
    used = inspect.signature(analysis).parameters
    shown = {name: meaning.default for name, meaning in declared(group).items()}
    assert shown == {name: used[name].default for name in shown}
