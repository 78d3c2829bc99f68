"""From bytes to rows, a header and numbers."""
