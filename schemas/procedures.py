"""Events and outputs of procedures."""
