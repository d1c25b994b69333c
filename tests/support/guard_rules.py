"""Shorthand for guards as rules."""

from tests.support.rules import on_step, where, written

TENANT = {"scope": "tenant"}
LARGE = on_step("pay", data_pattern=where("amount", ">", 1000))


def guard(rule_id="g", trigger=LARGE, **params):
    return written(rule_id, "require_approval", trigger, "ask", **params) | TENANT


def approving(rule_id="auto", trigger=None, **fields):
    return written(rule_id, "auto_approval", trigger or on_step("pay"), "auto_approve") | fields


def save(story, *rules):
    """Returns what the last one caused."""
    return [story.send("rule-saved", rule=rule) for rule in rules][-1]
