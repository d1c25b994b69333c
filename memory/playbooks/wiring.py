"""The handlers of playbooks."""

from habitus.memory.kernel.wiring import Wire

WIRING: list[Wire] = []
