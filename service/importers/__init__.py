"""Reading people's files: events, documents and process logs."""
