"""Forgetting a person: their own rows, then their traces on every lane. A tombstone stays."""
