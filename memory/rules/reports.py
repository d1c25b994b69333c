"""The impact of one rule, and of all of a rulebook's. A saving never measured is None."""

from collections.abc import Iterable

from habitus.memory.kernel.context import Reader, View
from habitus.memory.rules.records import StoredRule, show_time
from habitus.memory.rules.rulebooks import Rulebook, Whose
from habitus.memory.rules.stats import DAYS_KEPT, RuleCounts, counts_of, load_counts
from habitus.schemas.envelope import Json
from habitus.schemas.times import DAY, HOUR, format_time

_CONFIDENCE = ((50, "high"), (10, "medium"), (0, "low"))  # by settled applications
_HIGH_SCORE, _LOW_SCORE = 0.8, 0.3
_TOP = 5


def rule_impact(reader: Reader, whose: Whose, rule_id: str, now: int) -> Json:
    counts = _counts(*Rulebook.of(whose).rule_named(reader, rule_id))
    return {
        "rule_id": rule_id,
        "applied_count": counts.applied,
        "success_count": counts.successes,
        "failure_count": counts.failures,
        "effectiveness_score": counts.score,
        "confidence_level": next(level for least, level in _CONFIDENCE if counts.settled >= least),
        "tokens_saved": _saved([counts], "tokens"),
        "cost_saved_usd": _saved([counts], "cost_usd"),
        "time_saved_ms": _saved([counts], "duration_ms"),
        "runs_avoided": counts.runs_avoided,
        "errors_prevented": counts.errors_prevented,
        "questions_spared": counts.questions_spared,
        "first_applied": show_time(counts.first_applied_at),
        "last_applied": show_time(counts.last_applied_at),
        **_timelines([counts], now),
    }


def user_impact(reader: Reader, whose: Whose, now: int) -> Json:
    """Over the rules that it has now. Scores are of those with a settled application."""
    book = Rulebook.of(whose)
    load_counts(view := reader.view(book.owner))
    rules = [(rule, _counts(view, rule)) for rule in book.stored_rules(reader)]
    every = [counts for _, counts in rules]
    scores = [counts.score for counts in every if counts.settled]
    milliseconds = _saved(every, "duration_ms")
    return {
        "user_id": book.user_id,
        **book.fields,
        "total_rules": len(rules),
        "active_rules": sum(rule.status == "active" for rule, _ in rules),
        "total_applications": sum(counts.applied for counts in every),
        "total_tokens_saved": _saved(every, "tokens"),
        "total_cost_saved_usd": _saved(every, "cost_usd"),
        "total_time_saved_hours": None if milliseconds is None else milliseconds / HOUR,
        "total_runs_avoided": sum(counts.runs_avoided for counts in every),
        "total_errors_prevented": sum(counts.errors_prevented for counts in every),
        "total_questions_spared": sum(counts.questions_spared for counts in every),
        "average_effectiveness_score": sum(scores) / len(scores) if scores else None,
        "high_performing_rules": sum(score > _HIGH_SCORE for score in scores),
        "low_performing_rules": sum(score < _LOW_SCORE for score in scores),
        "most_applied_rules": _top("count", ((r, c.applied) for r, c in rules)),
        "highest_savings_rules": _top(
            "savings_usd", ((r, _saved([c], "cost_usd")) for r, c in rules)
        ),
        **_timelines(every, now),
    }


def _counts(view: View, rule: StoredRule) -> RuleCounts:
    return counts_of(view, rule.key) or RuleCounts()


def _total(amounts: Iterable[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return round(sum(known), 9) if known else None


def _saved(every: list[RuleCounts], metric: str) -> float | None:
    return _total(counts.saved.get(metric) for counts in every)


def _top(name: str, amounts: Iterable[tuple[StoredRule, float | None]]) -> list[Json]:
    ranked = sorted(((rule, amount) for rule, amount in amounts if amount), key=lambda p: -p[1])
    return [
        {"rule": {"id": rule.id, "name": rule.name, "rule_type": rule.rule_type}, name: amount}
        for rule, amount in ranked[:_TOP]
    ]


def _timelines(every: list[RuleCounts], now: int) -> Json:
    """One point for each of the last 30 days in UTC, today included."""
    applications: list[Json] = []
    savings: list[Json] = []
    for number in range(now // DAY - DAYS_KEPT + 1, now // DAY + 1):
        date = format_time(number * DAY)[:10]
        days = [counts.days[number] for counts in every if number in counts.days]
        applications.append({"date": date, "count": sum(day.applications for day in days)})
        savings.append({"date": date, "savings_usd": _total(day.cost_usd for day in days)})
    return {
        "last_30_days_applications": sum(point["count"] for point in applications),
        "applications_over_time": applications,
        "savings_over_time": savings,
    }
