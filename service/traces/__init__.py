"""OpenTelemetry's traces and OpenLineage's events, read as spans."""
