"""Behaviour rules: how a step is answered, and how answers become rules."""
