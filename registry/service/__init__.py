"""What the web service keeps in the store."""
