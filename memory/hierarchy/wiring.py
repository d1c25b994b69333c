"""The handlers of the memory hierarchy."""

from habitus.memory.hierarchy import (
    checkout,
    decay,
    harvest,
    lessons,
    outcomes,
    quarantine,
    release,
)

WIRING = [
    *lessons.WIRING,
    *outcomes.WIRING,
    *harvest.WIRING,
    *checkout.WIRING,
    *quarantine.WIRING,
    *release.WIRING,
    *decay.WIRING,
]
