"""The engine on one SQLite file, with no services."""
