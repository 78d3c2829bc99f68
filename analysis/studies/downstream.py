"""Moved to `sheet`."""

from cellbasis.analysis.studies.sheet import CONTROLS as CONTROLS
from cellbasis.analysis.studies.sheet import sheet_column as sheet_column
