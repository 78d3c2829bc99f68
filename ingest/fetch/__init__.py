"""GEO series and published matrices, downloaded and cached."""
