"""The choices that users make. This module imports nothing heavy, so that the command line can."""

from typing import Literal

Unit = Literal["tpm", "cpm", "fpkm", "counts", "umi", "intensity"]
Log = Literal["none", "2", "e", "10"]
SpeciesName = Literal["human", "mouse"]
Scale = Literal["logit", "linear"]
Level = Literal["lineage", "broad", "fine"]

BUILT_IN = "blood"
"""The default matrix."""
BUILT_IN_TISSUE = "tissue"
"""The matrix for tumours and other solid tissue."""
BUILT_INS = (BUILT_IN, BUILT_IN_TISSUE, "mouse")
"""The matrices that ship with cellbasis."""
PUBLISHED = ("immunostates", "abis-seq", "abis-microarray")
"""The matrices that `basis fetch` downloads."""
FIGURE_FORMATS = ("svg", "png", "pdf")
SQL_SECONDS = 60.0
"""How long a user's query may run by default."""
