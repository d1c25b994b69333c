"""Test code that uses the client against habitus's real core, with no services."""

from habitus.schemas.errors import Refusal
from habitus.schemas.policy import Policy
from habitus.testing.local import LocalHabitus

__all__ = ["LocalHabitus", "Policy", "Refusal"]
