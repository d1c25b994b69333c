"""The `habitus` command."""
