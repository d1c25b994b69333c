"""What protection, retries and caching would have spared the runs of a log."""
