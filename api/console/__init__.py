"""The web console. Pages read through the shared queries, and write through the /v1 routes."""
