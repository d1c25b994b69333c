"""The handlers of procedures."""

from habitus.memory.procedures import catalogue, dialogue, runs, saving, shortcuts, trails

WIRING = [
    *saving.WIRING,
    *shortcuts.WIRING,
    *dialogue.WIRING,
    # Trails leave out a run's own calls, so they must look before its last result ends it.
    *trails.WIRING,
    *runs.RESULTS_WIRING,
    *runs.RUNS_WIRING,
    *catalogue.WIRING,
]
