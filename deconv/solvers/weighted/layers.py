"""The layers of a basis that the weighted builder writes and the weighted method reads. Each is optional."""

TYPE_SD = "profile_sd"
"""Genes × cell types: how far each value moves between studies and donors, in the unit of the basis."""

GENES = "genes"
"""By gene: `sequencing_sd` and `array_sd`, the SD of its natural log on a new platform of either kind; `floor`,
the level below which values are mostly noise; `discount`, a factor on all of its SDs for being a weak marker."""

AXES = "platform_axes"
"""Genes × axes: patterns in which platforms shift the natural log of many genes together, each one SD long."""

USUAL_SHARES = "usual_shares"
"""Cell types × cell types: a row times a sample's proportions gives the usual proportion of the row's type."""

INTERVALS = "interval_widths"
"""One `width`: how far estimates were from measured proportions, beyond their standard errors, in radians of
arcsin √p."""

OTHER_GENES = "other_genes"
"""For genes that are not in the matrix, their `typical` and `highest` level over its types, before mRNA scaling.
Only extending reads it, to find markers for a new type."""

UNKNOWN = "unknown_part"
"""By gene, in a matrix with an `other cell` column: `excess`, how far above that column's value the gene may be in
cells that no column describes, in the unit of the basis."""

CELL_SIZE = "cell_size"
"""One `exponent`, β in `levels.in_tissue`: how the mRNA per cell of `other cell` grows with its share of the RNA."""

STATES = "states"
"""Genes × states named `column: subset`, for columns that are a sum of subsets: each one's value over the column's."""
