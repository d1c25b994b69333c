"""What a workflow's remembered runs say about the next step, and about when things go wrong."""
