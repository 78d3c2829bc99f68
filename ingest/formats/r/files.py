"""Finding the one table or experiment in an .rds or .RData file."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pandas as pd

from cellbasis.core.errors import CellbasisError, InputError, listing
from cellbasis.ingest.formats.format import ExpressionFormat, TableFormat
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import File
from cellbasis.ingest.text.numeric_table import Matrix, matrix_from_frame

if TYPE_CHECKING:
    from cellbasis.ingest.formats.r.experiments import Experiment

WORKSPACE = (b"RDX2\n", b"RDX3\n", b"RDA2\n", b"RDA3\n", b"RDB2\n", b"RDB3\n")
SINGLE_OBJECT = (b"X\n\0\0\0", b"A\n2\n", b"A\n3\n", b"B\n\2\0\0\0", b"B\n\3\0\0\0")
CURE = "Save one matrix with row and column names by itself, with saveRDS()."


def recognises(file: File) -> bool:
    return file.head.startswith(WORKSPACE + SINGLE_OBJECT)


def read_matrix(file: File, options: ReadOptions) -> Matrix:
    with _faults_reported(file):
        content = _content(file)
        if isinstance(content, pd.DataFrame):
            return matrix_from_frame(file.name, content)
        return content.matrix(file.name, options)


def read_table(file: File) -> pd.DataFrame:
    """Given as a sheet, an experiment stands for its samples' data."""
    with _faults_reported(file):
        content = _content(file)
    return content if isinstance(content, pd.DataFrame) else content.samples


def _content(file: File) -> "Experiment | pd.DataFrame":
    """In a workspace or a list, the one experiment, or else the one table."""
    from cellbasis.ingest.formats.r.experiments import as_experiment
    from cellbasis.ingest.formats.r.parsing import parse
    from cellbasis.ingest.formats.r.tables import as_frame, is_table
    from cellbasis.ingest.formats.r.values import RValue

    whole = RValue(parse(file.content(), is_workspace=file.head.startswith(WORKSPACE)))
    values = whole.members if file.head.startswith(WORKSPACE) else {"": whole}
    classes = dict.fromkeys(kind for value in values.values() for kind in value.classes[:1])
    for _ in range(2):  # such as the list that GEOquery gives
        candidates = {name: as_experiment(value) for name, value in values.items()}
        experiments = {name: found for name, found in candidates.items() if found}
        tables = {name: value for name, value in values.items() if is_table(value)}
        if len(experiments or tables) > 1:
            raise InputError(f"{file.name} holds several tables ({listing(experiments or tables)}). {CURE}")
        if experiments:
            return experiments.popitem()[1]
        if tables:
            return as_frame(tables.popitem()[1], file.name)
        values = {
            f"{outer}${name}".lstrip("$"): member
            for outer, value in values.items()
            for name, member in value.members.items()
        }
    only = f", only objects of the class {listing(classes)}" if classes else ""
    raise InputError(f"{file.name} holds no data frame, and no matrix with row and column names{only}. {CURE}")


@contextmanager
def _faults_reported(file: File) -> Iterator[None]:
    """R can save anything, so a file that cannot be parsed may well be intact."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except CellbasisError:
        raise
    except EOFError as error:
        raise InputError(f"{file.name} is truncated. Save or copy it again.") from error
    except Exception as error:
        raise InputError(f"{file.name} holds an R object that cellbasis cannot read. {CURE}") from error


EXPRESSION = ExpressionFormat("R data", recognises, read_matrix)
TABLE = TableFormat("R data", recognises, read_table)
