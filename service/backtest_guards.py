"""What a backtest says of guards: how many questions a day, and of whom."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Set
from typing import NamedTuple

from habitus.schemas.envelope import Json
from habitus.schemas.times import DAY, format_time
from habitus.service.backtest_side import Asked, StepKey


class Guard(NamedTuple):
    """`user_id` is None for a shared guard, and for one that is tried for every user."""

    rule_id: str
    scope: str
    role_id: str | None
    user_id: str | None


class Span:
    """From the earliest step event to the latest."""

    def __init__(self) -> None:
        self._ends: tuple[int, int] | None = None

    def include(self, time: int) -> None:
        first, last = self._ends or (time, time)
        self._ends = min(first, time), max(last, time)

    @property
    def days(self) -> float:
        return (self._ends[1] - self._ends[0]) / DAY if self._ends else 0

    def per_day(self, count: int) -> float:
        """Less than a day counts as one: ten busy minutes say nothing of the night."""
        return float(f"{count / max(self.days, 1):.4g}")

    def show(self) -> Json | None:
        if self._ends is None:
            return None
        first, last = map(format_time, self._ends)
        return {"from": first, "to": last, "days": round(self.days, 4)}


def report(
    tried: Iterable[Guard],
    sides: tuple[list[Asked], list[Asked]],
    *,
    guard_of: Callable[[Asked], Guard],
    asked_anyway: Set[StepKey],
    span: Span,
    listed: int,
) -> list[Json]:
    """The guards that are `tried`, and any other whose questions the change makes more or fewer."""
    before, after = Counter(map(guard_of, sides[0])), defaultdict[Guard, list[Asked]](list)
    for question in sides[1]:
        after[guard_of(question)].append(question)
    others = [guard for guard in (*before, *after) if before[guard] != len(after[guard])]
    return [
        guard._asdict()
        | {
            "questions": len(after[guard]),
            "questions_before": before[guard],
            "asked_anyway": sum(question.step in asked_anyway for question in after[guard]),
        }
        | _figures(after[guard], span, listed)
        for guard in dict.fromkeys([*tried, *others])
    ]


def _figures(questions: list[Asked], span: Span, listed: int) -> Json:
    people = Counter(person for one in questions for person in {*one.terms.approvers})
    days = Counter(one.time // DAY for one in questions)
    busiest = min(days, key=lambda day: (-days[day], day), default=None)
    out_of_reach = sum(one.terms.is_out_of_reach for one in questions)
    short = sum(len({*one.terms.approvers}) < one.terms.quorum for one in questions)
    return {
        "per_day": span.per_day(len(questions)),
        "busiest_day": None
        if busiest is None
        else {"date": format_time(busiest * DAY)[:10], "questions": days[busiest]},
        "undecided": sum(one.is_undecided for one in questions),
        "out_of_reach": out_of_reach,
        "need_escalation": short - out_of_reach,
        "people_asked": len(people),
        "approvers": [
            {"user_id": person, "questions": count, "per_day": span.per_day(count)}
            for person, count in sorted(people.items(), key=lambda it: (-it[1], it[0]))[:listed]
        ],
    }
