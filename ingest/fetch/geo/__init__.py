"""Fetching series from the Gene Expression Omnibus."""
