"""The handlers of procedures."""

from habitus.memory.kernel.wiring import Wire

WIRING: list[Wire] = []
