"""Caches and counters, which may be lost at any time."""
