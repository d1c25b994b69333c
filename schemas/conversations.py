"""Events of conversations and recall."""
