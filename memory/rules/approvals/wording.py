"""A guard in words, for people who read a rule or an explanation. No value of `data` is quoted."""

from collections.abc import Iterator, Sequence

from habitus.memory.rules.case import Case
from habitus.memory.rules.triggers import ABSENT, ORDERS, data_test, is_ambiguous, look_up
from habitus.memory.rules.types import RequireApproval
from habitus.schemas.envelope import Json

SECONDS_IN = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_SAID = {"approve": "approved", "reject": "rejected"}
_ENDS = {
    "open": "the question is still open",
    "timed_out": "the time ran out",
    "withdrawn": "the question was withdrawn",
    "bypassed": "the step was completed without its approval",
}
_FINDINGS = {
    "undecided": "Only because the field was absent, no number or of another type",
    "out_of_reach": "Nobody could have approved, since too few may answer",
    "need_escalation": "Could have been approved only after an escalation",
    "asked_anyway": "About steps that need approval even without the change",
}


def listing(names: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def duration(seconds: float) -> str:
    """In the largest unit that loses nothing."""
    unit = next((unit for unit, size in SECONDS_IN.items() if seconds % size == 0), "second")
    amount = f"{seconds / SECONDS_IN[unit]:f}".rstrip("0").rstrip(".")
    return f"{amount} {unit}{'s' * (amount != '1')}"


def whom(guard: RequireApproval) -> str:
    """Completes "It asks"."""
    if guard.approvers is None:
        return "the run's user"
    people = list(dict.fromkeys(guard.approvers))
    if guard.quorum == 1 or len(people) <= guard.quorum:
        return listing(people, "or" if guard.quorum == 1 else "and") or "nobody"
    return f"{guard.quorum} of {listing(people)}"


def sentences(params: Json) -> Iterator[str]:
    """All that a guard with these `params` demands."""
    guard = RequireApproval.model_validate(params)
    yield f"Asks {whom(guard)} to approve." if guard.approvers != [] else "Has no approver left."
    if guard.approvers:
        yield f"{'They' if guard.allow_self else 'Nobody'} may approve a step of their own."
    at_first = {*([""] if guard.approvers is None else guard.approvers)}
    if guard.quorum > max(len(at_first), 1):
        yield f"Needs {guard.quorum} approvals."
    if guard.show:
        yield f"Shows {listing(guard.show)}."
    if guard.escalate_to and guard.escalate_after_seconds:
        after = duration(guard.escalate_after_seconds)
        yield f"After {after}, {listing(guard.escalate_to)} may answer too."
    if guard.timeout_seconds:
        yield f"Stops the run if there is no decision in {duration(guard.timeout_seconds)}."
    if len({*at_first, *(guard.escalate_to or ())}) < guard.quorum:
        yield "Too few may answer, so no step gets its approval."


def why_undecided(trigger: Json, case: Case) -> str | None:
    """For a guard that holds: why, if that is only because it fails closed."""
    pattern = trigger.get("data_pattern")
    if pattern is None or data_test(pattern)(case):
        return None
    field = pattern["field"]
    if look_up(case.data, field) is ABSENT:
        return f"{field} is absent"
    if is_ambiguous(case.data, field):
        return f"{field} could mean two fields"
    return f"{field} is {'no number' if pattern['operator'] in ORDERS else 'of another type'}"


def undecided(approval: Json) -> str | None:
    """Of a record as it is shown."""
    return f"{approval['undecided']}, so the guard asks" if approval["undecided"] else None


def may_have_run(approval: Json) -> str | None:
    """For a record as it is shown, unless its outcome says so."""
    if (ending := approval["step_ended"]) and approval["outcome"] in ("open", "rejected"):
        return f"A step of this id was reported as {ending} while it waited: it may have run."
    return None


def history(approval: Json) -> str:
    """One of an explanation's `approvals`."""
    under = f"Under the guard {approval['rule_id']}" if approval["rule_id"] else "Its approval"
    said = [
        f"{answer['by'] or 'somebody who has been erased'} {_SAID[answer['choice']]}"
        for answer in approval["answers"]
    ]
    if approval["approved_by_rule"]:
        said.append(f"the rule {approval['approved_by_rule']} approved, and nobody was asked")
    end = _ENDS.get(approval["outcome"])
    return f"{under}: {'; '.join(filter(None, [listing(said) or 'nobody answered', end]))}."


def headline(tried: Json, span: Json) -> str:
    """One of a backtest's `guards`. It completes "The guard"."""
    count, before, days = tried["questions"], tried["questions_before"], span["days"]
    asked = f"{count:,} question{'s' * (count != 1)}" if count else "nothing"
    length = f"{days:,.1f} days" if days >= 1 else "under a day"
    rate = f": {tried['per_day']:,g} a day" if count and days >= 1 else ""
    today = f" Without the change it asks {before:,}." if before else ""
    return (
        f"would have asked {asked} in {length} ({span['from'][:16]}Z to {span['to'][:16]}Z)"
        f"{rate}.{today}"
    )


def findings(tried: Json) -> Iterator[str]:
    if (busiest := tried["busiest_day"]) and busiest["questions"] < tried["questions"]:
        yield f"The most in one day: {busiest['questions']:,}, on {busiest['date']}."
    for name, words in _FINDINGS.items():
        if tried[name]:
            yield f"{words}: {tried[name]:,}."
