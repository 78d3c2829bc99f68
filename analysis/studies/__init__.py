"""Questions asked of estimated proportions."""
