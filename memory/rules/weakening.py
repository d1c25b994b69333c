"""How a change of a rule lets through what the rule did not. It goes by the rule's text."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from habitus.memory.rules.approvals.wording import duration, listing
from habitus.memory.rules.records import StoredRule, show_time
from habitus.memory.rules.triggers import ORDERS, as_number, glob, value_test
from habitus.memory.rules.types import RequireApproval
from habitus.schemas.envelope import Json

DELETED = "it is deleted"


def by_status(status: str) -> str:
    return f"it no longer asks, since its status is {status}"


def still_matches(before: StoredRule, after: StoredRule) -> bool:
    """Whether, as far as its text shows, the rule matches all that it did."""
    old, new = dict(before.trigger), dict(after.trigger)
    return (
        glob(new.pop("step_pattern", "*")).matches(old.get("step_pattern", "*"))
        and all(old.get(part) == value for part, value in new.items())
        and after.agent_id in (None, before.agent_id)
        and after.role_id in (None, before.role_id)
        and after.action == before.action
    )


def of_a_guard(before: StoredRule | None, after: StoredRule | None) -> list[str]:
    """Empty unless `before` is an active guard, and `after` demands less in some way."""
    if before is None or before.rule_type != RequireApproval.NAME or before.status != "active":
        return []
    if after is None:
        return [DELETED]
    if after.rule_type != before.rule_type:
        return ["it is no longer a guard"]
    if after.status != "active":
        return [by_status(after.status)]
    old, new = (RequireApproval.model_validate(rule.params) for rule in (before, after))
    return [*_of_reach(before, after), *_of_terms(old, new)]


def _of_reach(before: StoredRule, after: StoredRule) -> Iterator[str]:
    if before.enforced and not after.enforced:
        yield "it is no longer enforced"
    old, new = before.trigger.get("data_pattern"), after.trigger.get("data_pattern")
    if old and new and _is_wider(old, new):
        after = replace(after, trigger=after.trigger | {"data_pattern": old})
    if not still_matches(before, after):
        yield "it may match fewer starts"
    if (after.expires_at or math.inf) < (before.expires_at or math.inf):
        yield f"it expires at {show_time(after.expires_at)}"
    if after.priority < before.priority:
        yield f"an auto_approval of its scope gets past it from priority {after.priority + 1}"


def _is_wider(old: Json, new: Json) -> bool:
    """As when `amount > 1000` becomes `amount > 500`, or a list gains a value."""
    was, now = old["operator"], new["operator"]
    if old["field"] != new["field"]:
        return False
    holds = value_test(now, new.get("value"))
    if was in ORDERS and now in ORDERS and was[0] == now[0]:
        same_bound = as_number(old["value"]) == as_number(new["value"])
        return holds(old["value"]) or (same_bound and "=" not in was)
    return was == now == "in" and all(map(holds, old["value"]))


def _of_terms(old: RequireApproval, new: RequireApproval) -> Iterator[str]:
    if new.approvers is None and old.approvers is not None:
        yield "it names no approvers, so the run's own user answers"
    elif new.allow_self and not (old.allow_self or old.approvers is None):
        yield "an approver may answer for a step of their own"
    if new.quorum < old.quorum:
        yield f"its quorum falls from {old.quorum} to {new.quorum}"
    # Naming anybody in the place of the run's own user is no weakening.
    if old.approvers is not None and (more := _lacking(new.approvers, old.approvers)):
        yield f"{more} may now approve"
    known = [*(old.approvers or ()), *(old.escalate_to or ())]
    if more := _lacking(new.escalate_to, known):
        yield f"{more} may now approve once it escalates"
    if (sooner := new.escalate_after_seconds) and sooner < (old.escalate_after_seconds or 0):
        yield f"it escalates sooner, after {duration(sooner)}"
    if hidden := _lacking(old.show, new.show or []):
        yield f"it no longer shows {hidden}"


def _lacking(names: list[str] | None, among: list[str]) -> str:
    return listing([name for name in names or () if name not in among])
