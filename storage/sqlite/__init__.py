"""The state store and the event log of the embedded mode, in one SQLite file."""
