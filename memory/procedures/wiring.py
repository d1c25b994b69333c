"""The handlers of procedures."""

from habitus.memory.procedures import (
    catalogue,
    results,
    runs,
    saving,
    shortcuts,
    trails,
    utterances,
)

WIRING = [
    *saving.WIRING,
    *shortcuts.WIRING,
    *utterances.WIRING,
    # Trails leave out a run's own calls, so they must look before its last result ends it.
    *trails.WIRING,
    *results.WIRING,
    *runs.WIRING,
    *catalogue.WIRING,
]
