"""Datasets and cohorts in the store."""
