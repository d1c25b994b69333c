"""What no rule may do, whoever wrote it: get round an approval, or do a thing twice."""

from habitus.memory.rules.case import Case, Effect

REPEATING = ("retry", "fallback")  # after a failure, each has the step's work done again
BYPASSING_APPROVAL = ("skip", "fallback", "use_cached")

ONLY_APPROVE = "only approve gets past an approval step"
MAY_HAVE_HAPPENED = "the step is a write, and it may have happened"
_PERMANENT = "the failure is permanent"


def forbids(effect: Effect, case: Case) -> str | None:
    """Why a rule with this effect is passed over, if it is."""
    if case.needs_approval and effect.verdict in BYPASSING_APPROVAL:
        return ONLY_APPROVE
    if case.error is None or effect.verdict not in REPEATING:
        return None
    if case.is_unapproved and effect.verdict == "fallback":
        return ONLY_APPROVE
    if case.may_have_written and not (effect.params or {}).get("repeat_writes"):
        return MAY_HAVE_HAPPENED
    return _PERMANENT if case.error.permanent and effect.verdict == "retry" else None


def why_final(case: Case) -> str | None:
    """For the reason of a `fail`."""
    why = forbids(Effect(verdict="retry"), case)
    return why and f"It is not tried again: {why}."


def may_teach(case: Case) -> bool:
    """Whether the failure is evidence for a retry rule."""
    error = case.error
    if error is None or error.permanent or error.not_started is False:
        return False
    return not case.may_have_written
