"""Forgetting samples or a donor: finding them, and taking them out of every record."""
