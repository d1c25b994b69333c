"""The handlers of the memory hierarchy."""

from habitus.memory.hierarchy import (
    approval,
    checkout,
    decay,
    harvest,
    heirs,
    lessons,
    outcomes,
    quarantine,
    release,
    scratch,
)

WIRING = [
    *lessons.WIRING,
    *outcomes.WIRING,
    *harvest.WIRING,
    *checkout.WIRING,
    *scratch.WIRING,
    *approval.WIRING,
    *quarantine.WIRING,
    *release.WIRING,
    *heirs.WIRING,
    *decay.WIRING,
]
