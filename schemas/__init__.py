"""The shapes of messages and settings. Imports nothing else of habitus."""
