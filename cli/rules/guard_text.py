"""What a backtest and an explanation say of guards, as lines for a terminal."""

from collections.abc import Iterator

from habitus.cli.memory_text import table
from habitus.memory.rules.approvals.wording import findings, headline, history, listing
from habitus.schemas.envelope import Json


def backtest(report: Json) -> Iterator[str]:
    span = report["span"]
    for guard in report["guards"] if span else ():
        whose = guard["role_id"] or guard["user_id"]
        of = f" of the {guard['scope']} {whose}" if whose else ""
        yield f"The guard {guard['rule_id']}{of} {headline(guard, span)}"
        yield from (f"  {line}" for line in findings(guard))
        rows = [
            (one["user_id"], f"{one['questions']:,}", f"{one['per_day']:,g}")
            for one in guard["approvers"]
        ]
        if rows:
            yield from (f"  {line}" for line in table(("ASKED", "QUESTIONS", "A DAY"), rows))
        if more := guard["people_asked"] - len(rows):
            yield f"  and {more:,} more; --limit lists them"
    if report["guards"] and report["retries_covered"]:
        yield f"Retries that an earlier approval would have covered: {report['retries_covered']:,}."


def explanation(told: Json) -> Iterator[str]:
    if "covered_by" in told:
        people = listing(told["covered_by"]) or "somebody who has been erased"
        yield f"It is a retry, covered by the approval of {people}."
    yield from map(history, told.get("approvals", ()))
