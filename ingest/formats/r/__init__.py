"""R's .rds and .RData files: matrices, data frames and Bioconductor's containers."""
