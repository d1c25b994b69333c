"""Rebuilding the state from the topics: to verify it, to copy it, or to restore it."""
