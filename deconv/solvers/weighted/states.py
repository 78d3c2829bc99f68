"""Cell types whose cells come in several states, such as naive and memory. Each state is fitted, and they are summed.

One profile would have to stand for any blend of them, and what it could not explain would go to other types.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from cellbasis.deconv.solvers.interface import Floats, Problem
from cellbasis.deconv.solvers.weighted import layers


def with_states(problem: Problem) -> tuple[Problem, Floats]:
    """The problem with a column for each state, and states × the basis's own columns, 1 where the first is part."""
    basis = problem.basis
    columns = basis.values.columns
    if layers.STATES not in basis.layers:
        return problem, np.eye(len(columns))
    stored = basis.layers[layers.STATES].reindex(basis.values.index).fillna(1.0)
    ratios, owners = {}, []
    for column in columns:
        states = [name for name in stored if _is_state_of(name, column, columns)]
        # The first state keeps the column's name, which is then the name of their sum in flags.
        for place, ratio in enumerate([stored[name] for name in states] or [1.0]):
            ratios[states[place] if place else column] = ratio
            owners.append(column)
    multiples = pd.DataFrame(ratios, basis.values.index)
    names = multiples.columns
    into_columns = np.equal.outer(owners, columns.to_numpy()).astype(float)

    def by_state(table: pd.DataFrame) -> pd.DataFrame:
        return table.reindex(columns=owners).set_axis(names, axis=1)

    tables = dict(basis.layers)
    if layers.TYPE_SD in tables:
        values = by_state(basis.values)
        tables[layers.TYPE_SD] = by_state(tables[layers.TYPE_SD]) * (values * multiples + 1) / (values + 1)
    if layers.USUAL_SHARES in tables:
        usual = by_state(tables[layers.USUAL_SHARES]).reindex(owners).set_axis(names)
        tables[layers.USUAL_SHARES] = usual.mul(~pd.Index(owners).duplicated(keep=False), axis=0)
    cell_types = {name: basis.cell_types.get(owner, owner) for name, owner in zip(names, owners, strict=True)}
    expanded = replace(basis, values=by_state(basis.values) * multiples, cell_types=cell_types, layers=tables)
    return replace(problem, basis=expanded, groups=into_columns @ problem.groups), into_columns


def _is_state_of(name: str, column: str, columns: pd.Index) -> bool:
    """A state that has since been given a column of its own is no longer part of the first."""
    owner, _, subset = name.partition(": ")
    return owner == column and subset not in columns
