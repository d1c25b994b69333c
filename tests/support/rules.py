"""Shorthand for stories about behaviour rules."""

from habitus.memory.rules import queries

NO_MAILS = {"field": "mails", "operator": "empty"}


def where(field, operator, *value):
    return {"field": field, "operator": operator} | ({"value": value[0]} if value else {})


def on_step(pattern, **parts):
    return {"step_pattern": pattern, **parts}


def skip(story, rule_id, pattern, action="skip", **fields):
    return story.rule(rule_id, "conditional_skip", on_step(pattern), action, **fields)


def when_no_mails(story, rule_id, action, pattern="inbox_list", **fields):
    trigger = on_step(pattern, data_pattern=NO_MAILS)
    return story.rule(rule_id, "skip_on_empty", trigger, action, **fields)


def saved(caused, change="created"):
    return caused.one("rule-changed", change=change)["rule"]


def rule_of(story, rule_id):
    return story.read(lambda reader: queries.get_rule(reader, "ada", rule_id, 0))


def now(story):
    return int(story.now.timestamp() * 1000)


def stored_text(story):
    """All of the state, addresses included."""
    return repr(story.simulator.rows())


def kinds_stored(story):
    return {bucket[0] for bucket in story.simulator.rows()}


def written(rule_id, rule_type, trigger, action, **params):
    """A rule as it stands in a file or a request."""
    rule = {"id": rule_id, "rule_type": rule_type, "trigger_condition": trigger}
    return rule | {"action": {"type": action, "params": params}}


def promoting(story):
    """The buyers have taught their role to skip the rest when `a_b` has no `x`."""
    for actor in ("bo", "cy", "di", "ed", "flo"):
        who = {"user_id": actor, "role_id": "buyer"}
        story.answer(asked := story.empty("a.b", "x", **who), "skip")
        story.end(asked.event["uow_id"], **who)
    return story.events
