"""Rules that habitus proposes from what it has seen, and leaves to a person to apply."""
