"""The state store of the full stack."""
