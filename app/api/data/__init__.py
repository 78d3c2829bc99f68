"""Verbs on datasets, cohorts and cell types."""
