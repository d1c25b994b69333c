"""Hours of load in which years pass, to see whether anything grows without end."""
