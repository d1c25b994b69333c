"""What the users of a tenant share: limits, rates, and the health of their dependencies."""
