"""Postgres, which is the truth, and the Redis mirror of its hot tables."""
