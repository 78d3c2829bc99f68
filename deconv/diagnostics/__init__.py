"""How well each sample was fitted, and what to flag."""
