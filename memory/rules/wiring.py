"""The handlers of behaviour rules."""

from habitus.memory.rules import (
    answers,
    attempts,
    caching,
    editing,
    effectiveness,
    history,
    lifecycle,
    limits,
    profiles,
    questions,
    retries,
    role_rules,
    shadow_mode,
    steps,
    streaks,
    teaching,
    waiters,
)
from habitus.memory.rules.insights import approvals, offers, recoveries, repeats

WIRING = [
    *lifecycle.WIRING,
    *editing.WIRING,
    *history.WIRING,
    *steps.WIRING,
    *answers.WIRING,
    # An ending UOW drops its own waiters before its slots wake anyone.
    *questions.WIRING,
    *waiters.WIRING,
    *attempts.WIRING,
    *limits.WIRING,
    *effectiveness.WIRING,
    *retries.WIRING,
    *caching.WIRING,
    *streaks.WIRING,
    *teaching.WIRING,
    *role_rules.WIRING,
    *shadow_mode.WIRING,
    # A run is measured while the hash of its input is still there.
    *profiles.WIRING,
    *repeats.WIRING,
    *recoveries.WIRING,
    *approvals.WIRING,
    *offers.WIRING,
]
