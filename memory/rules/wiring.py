"""The handlers of behaviour rules."""

from habitus.memory.rules import (
    answers,
    caching,
    effectiveness,
    lifecycle,
    limits,
    questions,
    retries,
    role_rules,
    shadow_mode,
    steps,
    streaks,
    teaching,
)

WIRING = [
    *lifecycle.WIRING,
    *steps.WIRING,
    *answers.WIRING,
    # An ending UOW drops its own waiters before its slots wake anyone.
    *questions.WIRING,
    *limits.WIRING,
    *effectiveness.WIRING,
    *retries.WIRING,
    *caching.WIRING,
    *streaks.WIRING,
    *teaching.WIRING,
    *role_rules.WIRING,
    *shadow_mode.WIRING,
]
