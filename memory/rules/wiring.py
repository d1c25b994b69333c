"""The handlers of behaviour rules."""

from habitus.memory.rules import (
    answers,
    apply,
    attempts,
    caching,
    editing,
    impact,
    learn,
    lifecycle,
    limits,
    profiles,
    questions,
    role_rules,
    shadow_mode,
    streaks,
    teaching,
    waiters,
)
from habitus.memory.rules.insights import approvals, offers, recoveries, repeats

WIRING = [
    *lifecycle.LIFECYCLE_WIRING,
    *editing.WIRING,
    *lifecycle.HISTORY_WIRING,
    *apply.WIRING,
    *answers.WIRING,
    # An ending UOW drops its own waiters before its slots wake anyone.
    *questions.WIRING,
    *waiters.WIRING,
    *attempts.WIRING,
    *limits.WIRING,
    *impact.WIRING,
    *learn.WIRING,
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
