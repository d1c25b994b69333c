"""Shared rules for the tests of the client and of its adapters."""

import uuid

from tests.support.clients import rule


def limit(pattern="mail_*", most=1, **fields):
    return _shared(rule("parallel_limit", pattern, "limit", {"max_parallel": most}), fields)


def rate(pattern="mail_*", seconds=60, **fields):
    params = {"calls": 1, "per_seconds": seconds}
    return _shared(rule("rate_limit", pattern, "throttle", params), fields)


def protect(pattern="mail_*", **params):
    return _shared(rule("protect_dependency", pattern, "protect", params), {})


def _shared(definition, fields):
    return definition | {"scope": "tenant"} | fields


def take_the_slot(habitus, plugin="mail"):
    """Another user does. Returns the function that gives it back."""
    step = {"id": "one", "plugin": plugin, "action": "send"}
    event = {"user_id": "other", "uow_id": uuid.uuid4().hex, "step": step}
    outputs = habitus.apply({"type": "step-started", **event})
    assert [one["verdict"] for one in outputs if one["type"] == "rule-command"][-1] == "proceed"
    return lambda: habitus.apply({"type": "step-completed", **event})
