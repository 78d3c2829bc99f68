"""GEO's text files: series matrices, and SOFT files of a family, DataSet, sample or platform."""
