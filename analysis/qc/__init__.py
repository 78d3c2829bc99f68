"""Quality control of sorted datasets."""
