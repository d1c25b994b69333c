"""What `habitus learn` makes of a log."""
