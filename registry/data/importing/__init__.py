"""Bringing in what a colleague's store holds."""
