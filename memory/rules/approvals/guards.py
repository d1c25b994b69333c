"""Which guards a start is under, and what gets past them. Nothing here changes state."""

from collections.abc import Sequence

from habitus.memory.rules.case import Case
from habitus.memory.rules.index import Rule
from habitus.memory.rules.types import RequireApproval, title

_BROADEST_FIRST = ("tenant", "role", "user")


def demands(guard: Rule) -> RequireApproval:
    assert isinstance(guard.type, RequireApproval)
    return guard.type


def of(case: Case, rules: Sequence[Rule]) -> list[Rule]:
    """In the order in which they ask. A client may act on its user's answer, so that is last."""
    return sorted(
        (rule for rule in rules if rule.key in case.guards),
        key=lambda guard: (
            demands(guard).approvers is None,
            _BROADEST_FIRST.index(guard.stored.scope),
            guard.order,
        ),
    )


def gets_past(approving: Rule, guard: Rule) -> bool:
    ours, theirs = approving.stored, guard.stored
    if ours.scope == theirs.scope and ours.priority > theirs.priority:
        return True
    if demands(guard).approvers is not None:
        return False
    return not theirs.enforced or (ours.enforced and approving.order < guard.order)


def passed_by(guard: Rule, case: Case, rules: Sequence[Rule]) -> Rule | None:
    """The `auto_approval` that spares the step this guard's question."""
    able = (rule for rule in rules if rule.verdict == "approve" and gets_past(rule, guard))
    return next((rule for rule in able if rule.type.effect(rule.stored, case) is not None), None)


def unpassed(case: Case, rules: Sequence[Rule]) -> list[Rule]:
    return [guard for guard in of(case, rules) if passed_by(guard, case, rules) is None]


def why_not_approved(approving: Rule, case: Case, rules: Sequence[Rule]) -> str | None:
    guards = of(case, rules)
    if any(gets_past(approving, guard) for guard in guards):
        guards = unpassed(case, rules)
    return f"it would get past the guard {title(guards[0].stored)}" if guards else None
