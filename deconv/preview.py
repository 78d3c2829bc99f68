"""What can be said of a run before anything is fitted."""

from dataclasses import replace

import numpy as np

from cellbasis.core import flags
from cellbasis.core.basis import Basis
from cellbasis.core.errors import InputError
from cellbasis.core.expression import Expression
from cellbasis.core.notes import Note
from cellbasis.core.results import Settings
from cellbasis.deconv.flags import joined
from cellbasis.deconv.origin import Origin, withholds
from cellbasis.deconv.preparation import choose_conversion
from cellbasis.deconv.settings import completed


def foreseen_warnings(expression: Expression, basis: Basis) -> tuple[Note, ...]:
    """The warnings that the samples' genes alone call for. A fit may add others."""
    samples = np.arange(expression.values.shape[1])
    raised = Origin.of(expression, basis.values.index, samples).flags(basis, None, np.zeros(len(samples), bool))
    withheld = int(raised["not_blood"].sum()) if withholds(basis) else 0
    return flags.summaries(joined(raised, len(samples)), withheld)


def needs_unit(expression: Expression, basis: Basis) -> bool:
    """Whether the basis's own method would refuse this table if its unit were not known."""
    try:
        choose_conversion(replace(expression, unit=None), basis, basis.values.index, completed(Settings(), basis))
    except InputError:
        return True
    return False
