"""The handlers of the memory hierarchy."""

from habitus.memory.roles import (
    checkout,
    decay,
    harvest,
    heirs,
    lessons,
    outcomes,
    promotion,
    quarantine,
    scratch,
)

WIRING = [
    *lessons.WIRING,
    *outcomes.WIRING,
    *harvest.WIRING,
    *checkout.WIRING,
    *scratch.WIRING,
    *promotion.WIRING,
    *quarantine.QUARANTINE_WIRING,
    *quarantine.RELEASE_WIRING,
    *heirs.WIRING,
    *decay.WIRING,
]
