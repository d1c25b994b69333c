"""Test code that uses the client against habitus's real core, with no services."""

from habitus.testing.local import LocalHabitus

__all__ = ["LocalHabitus"]
