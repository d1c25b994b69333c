"""Counting what rules save. `reports.py` shows it."""

from habitus.memory.kernel.turn import Turn
from habitus.memory.rules.book import own_book
from habitus.memory.rules.case import FAILED, STARTED, Case, Decision
from habitus.memory.rules.profiles import METRICS, profile_of
from habitus.memory.rules.records import Day, RuleCounts, edit_counts
from habitus.memory.rules.triggers.data import empty_fields
from habitus.schemas.times import DAY

DAYS_KEPT = 30


def note_application(turn: Turn, counts: RuleCounts) -> None:
    if counts.first_applied_at is None:
        counts.first_applied_at = turn.time
    _today(turn, counts).applications += 1


def note_decision(turn: Turn, case: Case, decision: Decision) -> None:
    """Credit the user's own rules with the questions and the run that they made needless."""
    if case.kind == FAILED or (decision.verdict is None and not decision.waived):
        return
    empty = empty_fields(case)
    for rule in filter(None, map(own_book(turn).live, decision.acted)):
        if rule.stored.action == "continue":
            edit_counts(turn, rule.id).questions_spared += rule.trigger.field in empty
        elif decision.verdict is not None and rule.id == decision.rule_id:
            counts = edit_counts(turn, rule.id)
            unwaived = any(field not in decision.waived for field in empty)
            counts.questions_spared += unwaived or case.needs_approval
            if case.kind == STARTED and _avoids_the_run(decision):
                _credit_run(turn, counts, case.name)


def _avoids_the_run(decision: Decision) -> bool:
    if decision.verdict == "fallback":  # other steps have costs of their own
        return not decision.params.get("fallback_steps")
    return decision.verdict in ("use_cached", "skip", "skip_remaining")


def _credit_run(turn: Turn, counts: RuleCounts, step_name: str) -> None:
    counts.runs_avoided += 1
    profile = profile_of(turn, step_name)
    for metric in METRICS:
        if profile is not None and (mean := profile.mean(metric)) is not None:
            counts.saved[metric] = counts.saved.get(metric, 0) + mean
            if metric == "cost_usd":
                today = _today(turn, counts)
                today.cost_usd = (today.cost_usd or 0) + mean


def _today(turn: Turn, counts: RuleCounts) -> Day:
    today = counts.days.setdefault(turn.stamp // DAY, Day())
    if len(counts.days) > DAYS_KEPT:
        del counts.days[min(counts.days)]
    return today
