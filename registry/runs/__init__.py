"""Runs and analyses on record."""
