"""Keys, limits and the audit trail."""
