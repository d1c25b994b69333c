"""The stores: Postgres with its cache in Redis, and one SQLite file."""
