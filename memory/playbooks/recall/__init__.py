"""Searching a user's memories, and what a playbook does to the result."""
