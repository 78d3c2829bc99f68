"""The store's file: opening, schema, backup, upgrade, verification, SQL and the log."""
