"""The load's users: each has a role, a workflow of six steps, and rules with their own bounds."""

import random
from dataclasses import dataclass
from functools import cache

from habitus.schemas.envelope import Json

RULEBOOKS = 1000  # user n has the rules of user n % RULEBOOKS, so their rows can be copied
PLUGINS = ("crm", "erp", "mail", "sheets", "billing", "tickets", "drive", "chat", "geo", "bank")
ACTIONS = ("fetch", "enrich", "check", "approve", "write", "send")


@dataclass(frozen=True)
class Habits:
    """What one user's rules say."""

    pause_ms: int
    backoff_ms: int
    check_from: int  # smaller amounts skip the check
    approve_to: int  # larger ones need a person
    alert_from: int
    notify_from: int


def user_id(user: int) -> str:
    copy, original = divmod(user, RULEBOOKS)
    return f"user{original}x{copy}" if copy else f"user{original}"


@cache
def habits(user: int) -> Habits:
    dice = random.Random(user % RULEBOOKS)
    bounds = ((50, 500), (100, 2000), (300, 500), (650, 850), (900, 990), (750, 900))
    return Habits(*(dice.randrange(*bound) for bound in bounds))


@cache
def workflow(role: int) -> dict[str, Json]:
    """The role's steps, by action."""
    steps = {
        action: {"id": action, "plugin": PLUGINS[(role + n) % len(PLUGINS)], "action": action}
        for n, action in enumerate(ACTIONS)
    }
    steps["approve"] |= {"type": "human_approval", "bound_by": "amount"}
    return steps


def rules(user: int, role: int, count: int = 50) -> list[Json]:
    """12 rules that act, 8 that fit the user's steps but never hold, and others for other steps."""
    mine = habits(user)
    name = {action: f"{step['plugin']}_{action}" for action, step in workflow(role).items()}
    found = [*_acting(name, mine), *_tried(name, mine)]
    return found + [_elsewhere(number, mine) for number in range(len(found), count)]


def _acting(name: dict[str, str], mine: Habits) -> list[Json]:
    weekdays = {"days": ["Mon", "Tue", "Wed", "Thu", "Fri"], "hours": {"start": 8, "end": 18}}
    small, free = _where("amount", "<", mine.check_from), {"plan": "free"}
    return [
        _rule("pace", "rate_limit_pause", name["fetch"], {"time_condition": weekdays})
        | _does("delay", delay_ms=mine.pause_ms),
        _rule("no-items", "skip_on_empty", "*_fetch", _where("items", "empty")) | _does("continue"),
        _rule("no-region", "data_fallback", name["enrich"], _where("customer.region", "empty"))
        | _does("fallback", default={"region": "EU"}),
        _rule("small", "conditional_skip", name["check"], small) | _does("skip"),
        _rule("risky", "alert_on_condition", name["check"], _where("risk", ">=", mine.alert_from))
        | _does("alert", message="A risky order"),
        _rule("routine", "auto_approval", name["approve"], _where("amount", "<=", mine.approve_to))
        | _does("auto_approve"),
        _rule("pace-free", "rate_limit_pause", name["write"], {"context_condition": free})
        | _does("delay", delay_ms=2 * mine.pause_ms),
        _rule("big", "notify_on_completion", name["write"], _where("total", ">", mine.notify_from))
        | _does("notify", message="A large order was booked"),
        _rule("quiet", "conditional_skip", "*_send", _where("channel", "in", ["none", "muted"]))
        | _does("skip"),
        _rule("retry", "auto_retry", "*", {"error_pattern": "429|503|timed out"})
        | _does("retry", max_attempts=4, backoff_ms=mine.backoff_ms),
        _rule("spare", "use_fallback_plugin", "*", {"error_pattern": "500"})
        | _does("fallback", plugin="spare", action="run"),
        _rule("outage", "escalate_on_failure", name["write"], {}) | _does("escalate", after=2),
    ]


def _tried(name: dict[str, str], mine: Habits) -> list[Json]:
    triggers = [
        (name["fetch"], {"context_condition": {"plan": "suspended"}}),
        (name["enrich"], _where("customer.region", "==", "embargoed")),
        (name["check"], _where("amount", ">", 1000 * mine.alert_from)),
        (name["check"], _where("currency", "!=", "EUR")),
        (name["write"], {"time_condition": {"days": ["Sat", "Sun"], "timezone": "Europe/Berlin"}}),
        (name["write"], _where("amount", "<", 0)),
        (name["send"], _where("tags", "contains", "legal-hold")),
        ("*", {"context_condition": {"team": "frozen"}}),
    ]
    return [
        _rule(f"guard{number}", "conditional_skip", pattern, trigger) | _does("stop")
        for number, (pattern, trigger) in enumerate(triggers)
    ]


def _elsewhere(number: int, mine: Habits) -> Json:
    """A rule for one of the user's other workflows."""
    pattern = (f"app{number}_sync", f"app{number}_*", f"*_export{number}")[number % 3]
    rule_type, trigger, action = (
        ("conditional_skip", _where("amount", "<", mine.check_from + number), _does("skip")),
        ("auto_retry", {"error_pattern": "502|504"}, _does("retry", backoff_ms=mine.backoff_ms)),
        ("skip_on_empty", _where("rows", "empty"), _does("skip_remaining")),
        ("rate_limit_pause", {}, _does("delay", delay_ms=mine.pause_ms + number)),
        ("conditional_skip", {"context_condition": {"team": f"team{number}"}}, _does("stop")),
    )[number % 5]
    return _rule(f"other{number}", rule_type, pattern, trigger) | action


def _rule(rule_id: str, rule_type: str, pattern: str, trigger: Json) -> Json:
    trigger = {"step_pattern": pattern, **trigger}
    return {"id": rule_id, "rule_type": rule_type, "trigger_condition": trigger}


def _does(action_type: str, /, **params: object) -> Json:
    return {"action": {"type": action_type, "params": params}}


def _where(field: str, operator: str, *value: object) -> Json:
    pattern = {"field": field, "operator": operator}
    return {"data_pattern": pattern | ({"value": value[0]} if value else {})}
