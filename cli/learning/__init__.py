"""What `habitus learn` makes of a log: its events, and the reports on what they taught."""
