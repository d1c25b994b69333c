"""Shared rules for the tests of the client and of its adapters."""

import uuid

from tests.support.clients import Busy, rule
from tests.support.deployment import eventually


def limit(pattern="mail_*", most=1, **fields):
    return _shared(rule("parallel_limit", pattern, "limit", {"max_parallel": most}), fields)


def rate(pattern="mail_*", seconds=60, **fields):
    params = {"calls": 1, "per_seconds": seconds}
    return _shared(rule("rate_limit", pattern, "throttle", params), fields)


def protect(pattern="mail_*", **params):
    return _shared(rule("protect_dependency", pattern, "protect", params), {})


def guard(pattern="bank_*", when=None, *, enforced=True, **params):
    """By default it needs both `bob` and `cy`."""
    params = {"approvers": ["bob", "cy"], "quorum": 2} | params
    trigger = (
        {"data_pattern": dict(zip(("field", "operator", "value"), when, strict=False))}
        if when
        else {}
    )
    given = {name: value for name, value in params.items() if value is not None}
    definition = rule("require_approval", pattern, "ask", given, **trigger)
    return _shared(definition, {"enforced": enforced})


def own_guard(pattern="bank_*", **params):
    """The run's own user answers."""
    return guard(pattern, **{"approvers": None, "quorum": None} | params)


def answer(habitus, *people, choice="approve"):
    """To the one question that is open, or is about to be."""
    (question,) = eventually(habitus.questions, 10)
    for person in people:
        given = {"request_id": question["request_id"], "choice": choice, "decided_by": person}
        habitus.apply({"type": "decision-made", **given})


def times_asked(habitus):
    return len(habitus.outputs("decision-request"))


def _shared(definition, fields):
    return definition | {"scope": "tenant"} | fields


def take_the_slot(habitus, plugin="mail"):
    """Another user does. Returns the function that gives it back."""
    step = {"id": "one", "plugin": plugin, "action": "send"}
    event = {"user_id": "other", "uow_id": uuid.uuid4().hex, "step": step}
    outputs = habitus.apply({"type": "step-started", **event})
    assert [one["verdict"] for one in outputs if one["type"] == "rule-command"][-1] == "proceed"
    return lambda: habitus.apply({"type": "step-completed", **event})


def open_the_breaker(habitus, plugin="mail"):
    """By the failures of other users."""
    step = {"id": "one", "plugin": plugin, "action": "send"}
    for number in range(10):
        failed = {"user_id": f"other-{number}", "uow_id": uuid.uuid4().hex, "step": step}
        habitus.apply({"type": "step-failed", **failed, "error": {"code": 503}})
    assert habitus.outputs("dependency-changed")[-1]["state"] == "down"


class Vendor:
    """It raises `error` for that span of the test's clock."""

    def __init__(self, habitus, span, error=Busy):
        self._now, self._error = habitus.now, error
        self.up_at, self.refused = habitus.now() + span, 0

    def __call__(self):
        if self._now() < self.up_at:
            self.refused += 1
            raise self._error
        return "done"
