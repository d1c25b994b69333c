"""Procedures: what is run, taught, discovered and shared."""
