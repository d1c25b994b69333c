"""The active rules that could answer the same event as a rule being saved."""

import re
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator, Set
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from typing import Any

from habitus.memory.fleet.outcomes import outcome_of
from habitus.memory.kernel.context import View
from habitus.memory.rules import safety
from habitus.memory.rules.approvals import guards
from habitus.memory.rules.case import FAILED, STARTED, Case
from habitus.memory.rules.index import Rule, own_rules, shared_rules
from habitus.memory.rules.records import RULES, SHARED_RULES, StoredRule
from habitus.memory.rules.triggers import (
    ORDERS,
    Trigger,
    as_number,
    error_pattern,
    glob,
    minutes,
    value_test,
)
from habitus.memory.rules.types import RULE_TYPES, RequireApproval, title
from habitus.memory.values import digest
from habitus.schemas.envelope import Json, label_text
from habitus.schemas.rules import DAYS
from habitus.schemas.steps import Error

_PLAIN_CODES = re.compile(r"[\w -]+(\|[\w -]+)*")
_STATUS_CODES = [str(code) for code in range(100, 1000)]
_NONE: frozenset[str] = frozenset()
_MOST_LISTED = 100  # keeps a `rule-changed` within what Kafka will carry

# The actions that answer a step. The others notify, delay or queue it, beside any answer.
_ANSWERS = {"continue"} | {
    action for kind in RULE_TYPES.values() for action, verdict in kind.ACTIONS.items() if verdict
}
# What a guard stands in the way of. A stop does not run the step, so a guard lets it be.
_WAYS_ROUND = {
    action
    for kind in RULE_TYPES.values()
    for action, verdict in kind.ACTIONS.items()
    if verdict in ("approve", *safety.BYPASSING_APPROVAL)
}


def find_conflicts(view: View, saved: StoredRule, time: int) -> list[Json]:
    """The first `_MOST_LISTED`, in the order in which they are tried. `view` is the owner's.

    A user's rule is set beside that user's and the shared ones, a shared rule beside the shared.
    """
    if saved.status not in ("active", "shadow"):
        return []
    others = [*map(own_rules(view).live, view.index(RULES, ConflictIndex).candidates(saved))]
    if saved.scope == "user" and (shared := shared_rules(view)).version.text:
        others += map(shared.live, view.index(SHARED_RULES, ConflictIndex).candidates(saved))
    return conflicts_among(saved, filter(None, others), time)


def conflicts_among(saved: StoredRule, others: Iterable[Rule], time: int) -> list[Json]:
    rule = Rule(saved)
    meeting = (o for o in sorted(others, key=attrgetter("order")) if _could_meet(rule, o, time))
    return list(islice(filter(None, (_conflict(rule, other) for other in meeting)), _MOST_LISTED))


def _could_meet(rule: Rule, other: Rule, time: int) -> bool:
    ours, theirs = rule.trigger.step, other.trigger.step
    return (
        (ours is None or theirs is None or ours.overlaps(theirs))
        and other.in_force(rule.stored.agent_id or other.stored.agent_id, time)
        and not set(_answered(rule)).isdisjoint(_answered(other))
        and _could_both_hold(rule.stored.trigger, other.stored.trigger)
        and all(_data_overlaps(a, b) for a in _data_patterns(rule) for b in _data_patterns(other))
        and all(_may_be_the_vendors(b) for a, b in ((rule, other), (other, rule)) if a.protects)
    )


def _answered(rule: Rule) -> tuple[str, ...]:
    """Protection only holds a start that the other rules let run."""
    return (FAILED,) if rule.protects else rule.type.READS


def _may_be_the_vendors(rule: Rule) -> bool:
    if (pattern := rule.stored.trigger.get("error_pattern")) is None:
        return True
    codes = pattern.split("|") if _PLAIN_CODES.fullmatch(pattern) else _status_codes(pattern)
    return not codes or any(outcome_of(Error(code=c)) in ("failed", "throttled") for c in codes)


def _data_patterns(rule: Rule) -> list[Json]:
    patterns = [
        rule.stored.trigger.get("data_pattern"),
        *(rule.stored.params.get("conditions") or ()),
    ]
    closed = {"fails_closed": rule.type.FAILS_CLOSED}
    return [{**p, "operator": p["operator"].strip().lower(), **closed} for p in patterns if p]


def _conflict(rule: Rule, other: Rule) -> Json | None:
    theirs = other.stored
    first, second = sorted((other, rule), key=attrgetter("order"))
    if _behaviour(rule) == _behaviour(other):
        kind, resolution = "redundant", _which_to_keep(rule.stored, theirs)
    elif rule.is_guard or other.is_guard:
        guard, rival = (rule, other) if rule.is_guard else (other, rule)
        if rival.stored.action not in _WAYS_ROUND:
            return None
        kind, resolution = "contradictory_action", _who_prevails(guard, rival)
    elif barred := _how_barred(first, second):
        kind, resolution = "contradictory_action", f"{_called(first.stored)} is enforced: {barred}."
    elif _contradict(rule, other):
        kind, resolution = "contradictory_action", _which_is_first(first.stored, second.stored)
    else:
        return None
    found = {"type": kind, "rule_id": other.id, "resolution": resolution}
    if theirs.scope == "user":
        return found
    return found | {"scope": theirs.scope, "role_id": theirs.role_id}


def _called(rule: StoredRule) -> str:
    if rule.scope == "role":
        return f"Rule {title(rule)} of the role {rule.role_id}"
    return f"Rule {title(rule)}" if rule.scope == "user" else f"The tenant's rule {title(rule)}"


def _who_prevails(guard: Rule, rival: Rule) -> str:
    """As `guards` has it."""
    ours, theirs = _called(guard.stored), _called(rival.stored)
    the_guard, the_rival = f"the guard {title(guard.stored)}", theirs[0].lower() + theirs[1:]
    if rival.verdict != "approve":
        if rival.stored.enforced and guard.stored.scope == "user":
            return f"{theirs} is enforced: where it answers, {the_guard} asks nobody."
        return f"{ours} is a guard: where both match, it asks, and {the_rival} is passed over."
    if guards.gets_past(rival, guard):
        return f"{theirs} gets past {the_guard}: where both match, that guard asks nobody."
    return (
        f"{ours} is a guard: where both match, it asks, and {the_rival} approves nothing. "
        f"An auto_approval of the {guard.stored.scope} with a priority over "
        f"{guard.stored.priority} would get past it."
    )


def _which_to_keep(ours: StoredRule, theirs: StoredRule) -> str:
    if ours.scope == theirs.scope:
        which = "one" if ours.enforced == theirs.enforced else "the enforced one"
        return f"{_called(theirs)} already does this: keep {which}."
    whom = "for everyone" if theirs.scope == "tenant" else f"for that {theirs.scope} alone"
    return f"{_called(theirs)} already does this, {whom}."


def _which_is_first(first: StoredRule, second: StoredRule) -> str:
    if (first.scope, first.enforced) == (second.scope, second.enforced):
        return f"{_called(first)} is tried first."
    if first.enforced:
        why = "the tenant's go before a role's" if second.enforced else "it is enforced"
    else:
        why = f"a {first.scope}'s own rules go before wider ones that are not enforced"
    return f"{_called(first)} is tried first, whatever the priorities: {why}."


def _how_barred(first: Rule, second: Rule) -> str | None:
    """What `match.why_barred` does to two rules whose verdicts would otherwise get along."""
    if not first.stored.enforced or second.stored.enforced:
        return None
    if first.verdict == second.verdict == "retry":
        return "it is tried first, and once its retries are used up no other rule gives more"
    if second.verdict == "approve" and first.verdict in safety.BYPASSING_APPROVAL:
        return "where both match, a person is asked"
    return None


def _behaviour(rule: Rule) -> tuple[Json, str, Json]:
    return rule.stored.trigger, rule.stored.action, rule.type.model_dump()


def _contradict(rule: Rule, other: Rule) -> bool:
    actions = {rule.stored.action, other.stored.action}
    if rule.verdict == other.verdict or not actions <= _ANSWERS:
        return False
    if "continue" in actions:  # it waives one field, and lets all else go on
        return rule.trigger.field == other.trigger.field
    verdicts = {rule.verdict, other.verdict}
    return "approve" not in verdicts or verdicts.isdisjoint(safety.BYPASSING_APPROVAL)


def _could_both_hold(ours: Json, theirs: Json) -> bool:
    """For every part but the step and data patterns."""
    tests = {
        "error_pattern": _errors_overlap,
        "time_condition": _times_overlap,
        "context_condition": _contexts_overlap,
    }
    return all(
        overlaps(ours[part], theirs[part])
        for part, overlaps in tests.items()
        if part in ours and part in theirs
    )


def _data_overlaps(ours: Any, theirs: Any) -> bool:
    """Tries the values at and around the edges of both patterns."""
    if ours["field"] != theirs["field"]:
        return True
    tests = [_value_test(pattern) for pattern in (ours, theirs)]
    values: list[Any] = [None, "", [], "any text", [ours.get("value"), theirs.get("value")]]
    bounds = []
    for pattern in (ours, theirs):
        value = pattern.get("value")
        values += value if pattern["operator"] == "in" else [value, f"{value}0"]
        if pattern["operator"] in ORDERS:
            bounds.append(Decimal(as_number(value) or 0))
    values += [f"{bound + step:f}" for bound in bounds for step in (-1, 1)]
    if len(bounds) == 2:
        values.append(f"{(bounds[0] + bounds[1]) / 2:f}")
    return any(all(test(value) for test in tests) for value in values)


def _value_test(pattern: Json) -> Callable[[Any], bool]:
    if not pattern["fails_closed"]:
        return value_test(pattern["operator"], pattern.get("value"))
    holds = Trigger({"data_pattern": pattern}, fails_closed=True).holds
    return lambda value: holds(Case(STARTED, "", "", 0, data={pattern["field"]: value}))


def _errors_overlap(ours: Any, theirs: Any) -> bool:
    for plain, other in ((ours, theirs), (theirs, ours)):
        if _PLAIN_CODES.fullmatch(plain):
            return any(error_pattern(other).matches(code, code) for code in plain.split("|"))
    our_codes, their_codes = _status_codes(ours), _status_codes(theirs)
    return bool(our_codes & their_codes) or not (our_codes and their_codes)


@lru_cache(maxsize=500)
def _status_codes(pattern: str) -> frozenset[str]:
    return frozenset(code for code in _STATUS_CODES if error_pattern(pattern).matches(code, None))


def _times_overlap(ours: Any, theirs: Any) -> bool:
    if ours.get("timezone", "UTC") != theirs.get("timezone", "UTC"):
        return True
    days = set(ours.get("days") or DAYS) & set(theirs.get("days") or DAYS)
    spans = ((a, b) for a in minutes(ours) for b in minutes(theirs))
    return bool(days) and any(max(a.start, b.start) < min(a.stop, b.stop) for a, b in spans)


def _contexts_overlap(ours: Any, theirs: Any) -> bool:
    return all(label_text(ours[name]) == label_text(theirs[name]) for name in ours.keys() & theirs)


class _KeysByText:
    """Sets of rules' keys, each under a text."""

    def __init__(self) -> None:
        self._keys: dict[str, set[str]] = {}
        self._texts: list[str] = []

    def __getitem__(self, text: str) -> set[str] | frozenset[str]:
        return self._keys.get(text, _NONE)

    def toggle(self, text: str, key: str) -> None:
        if text not in self._keys:
            self._keys[text] = set()
            insort(self._texts, text)
        self._keys[text] ^= {key}
        if not self._keys[text]:
            del self._keys[text], self._texts[bisect_left(self._texts, text)]

    def agreeing_with(self, text: str) -> set[str]:
        """Those under a text that begins with this one, or that this one begins with."""
        found = set[str]().union(*(self[text[:length]] for length in range(len(text))))
        place = bisect_left(self._texts, text)
        while place < len(self._texts) and self._texts[place].startswith(text):
            found |= self._keys[self._texts[place]]
            place += 1
        return found


class ConflictIndex:
    """An index of the active rules. What `candidates` leaves out cannot conflict; the rest may."""

    def __init__(self) -> None:
        self.rules: dict[str, StoredRule] = {}
        self._by_behaviour, self._by_action, self._by_equality = (
            _KeysByText(),
            _KeysByText(),
            _KeysByText(),
        )
        self._by_prefix, self._by_suffix = _KeysByText(), _KeysByText()
        self._enforced: set[str] = set()

    def update(self, key: str, record: StoredRule | None) -> None:
        if before := self.rules.pop(key, None):
            self._toggle(before)
        if record is not None and record.status == "active":
            self.rules[key] = record
            self._toggle(record)

    def candidates(self, rule: StoredRule) -> set[str]:
        """The keys of the rules with the same trigger and action, and of those it may oppose."""
        start, end = _literal_ends(rule)
        found: set[str] = set()
        if opposed := self._opposed(rule):
            by_text, text = (
                (self._by_suffix, end) if len(end) > len(start) else (self._by_prefix, start)
            )
            agreeing = by_text.agreeing_with(text)
            found.update(*(agreeing & keys for keys in opposed))
        found |= self._by_behaviour[_behaviour_digest(rule)]
        for name, value in _equalities(rule):
            found = (found - self._by_equality[name]) | (found & self._by_equality[value])
        return found - {rule.key}

    def _opposed(self, rule: StoredRule) -> list[Set[str]]:
        if rule.rule_type == RequireApproval.NAME:
            return [keys for action in _WAYS_ROUND if (keys := self._by_action[action])]
        if rule.action not in _ANSWERS:
            return []
        actions = _ANSWERS if rule.enforced else _ANSWERS - {rule.action}
        if rule.action in _WAYS_ROUND:
            actions = {*actions, *RequireApproval.ACTIONS}
        return [keys for keys in (self._enforced, *(self._by_action[a] for a in actions)) if keys]

    def _toggle(self, rule: StoredRule) -> None:
        (start, end), key = _literal_ends(rule), rule.key
        self._by_prefix.toggle(start, key)
        self._by_suffix.toggle(end, key)
        self._by_behaviour.toggle(_behaviour_digest(rule), key)
        self._by_action.toggle(rule.action, key)
        if rule.enforced:
            self._enforced ^= {key}
        for equality in _equalities(rule):
            for text in equality:
                self._by_equality.toggle(text, key)


def _behaviour_digest(rule: StoredRule) -> str:
    return digest([rule.trigger, rule.action])


def _literal_ends(rule: StoredRule) -> tuple[str, str]:
    """The text that a matching step's name starts with and, backwards, that it ends with."""
    step = glob(rule.trigger.get("step_pattern", "*"))
    return step.prefix, step.suffix[::-1]


def _equalities(rule: StoredRule) -> Iterator[tuple[str, str]]:
    """(a thing, that thing with its value), for each that the rule holds to a single value."""
    bound = {"agent": rule.agent_id, "role": rule.role_id}
    required = [(kind, "", value) for kind, value in bound.items() if value]
    labels = rule.trigger.get("context_condition", {})
    required += [("label", name, label_text(value)) for name, value in labels.items()]
    data = rule.trigger.get("data_pattern")
    if data and data["operator"] == "==" and not RULE_TYPES[rule.rule_type].FAILS_CLOSED:
        required.append(("data", data["field"], digest(data["value"])))
    for kind, name, value in required:
        yield f"{kind}\x00{name}", f"{kind}\x00{name}\x00{value}"
