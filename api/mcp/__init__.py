"""The Model Context Protocol server: habitus as tools for a model."""
