"""Matrices in the store: versions, recipes, lineage and promotion."""
