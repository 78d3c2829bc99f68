"""What read counters and quantifiers write, and folders of it."""
