"""Sample sheets, cell-type labels and measured proportions."""
