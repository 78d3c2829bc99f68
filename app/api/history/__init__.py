"""Verbs on past runs and analyses."""
