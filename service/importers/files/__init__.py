"""The one place that opens the files that users give us."""
