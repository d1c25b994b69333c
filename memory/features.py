"""Every feature's handlers. A new feature is one package and one line here."""

from habitus.memory import uows
from habitus.memory.erasure import wiring as erasure
from habitus.memory.procedures import wiring as procedures
from habitus.memory.recall import wiring as playbooks
from habitus.memory.roles import wiring as hierarchy
from habitus.memory.rules import wiring as rules

WIRING = [
    *uows.WIRING,
    *rules.WIRING,
    *hierarchy.WIRING,
    *procedures.WIRING,
    *playbooks.WIRING,
    *erasure.WIRING,
]
