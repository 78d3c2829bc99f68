"""General statistics that several analyses share."""
