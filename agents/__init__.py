"""The topology: a file for each agent, which says what it consumes, reads and emits."""
