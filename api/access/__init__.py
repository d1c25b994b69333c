"""Who may call what, how often, and the record of what they changed."""
