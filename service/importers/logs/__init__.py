"""Readers for the process logs that users already have."""
