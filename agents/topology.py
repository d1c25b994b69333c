"""Every agent, and the core that runs them."""

from typing import Any

from habitus.memory.core import Core
from habitus.memory.kernel.state import State
from habitus.schemas.policy import Policy

AGENTS: tuple[Any, ...] = ()


def new_core(state: State, policy: Policy) -> Core:
    return Core(state, policy)
