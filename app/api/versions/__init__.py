"""Verbs on matrices."""
