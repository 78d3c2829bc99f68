"""Verbs that compare groups, visits and cohorts."""
