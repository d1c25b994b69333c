"""A user's or a role's rules, compiled and indexed by their step patterns."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any, Protocol

from habitus.memory.kernel.state import X
from habitus.memory.kernel.tables import Table
from habitus.memory.rules.case import Case
from habitus.memory.rules.records import RULES, StoredRule
from habitus.memory.rules.triggers.trigger import Trigger
from habitus.memory.rules.types.table import RULE_TYPES
from habitus.memory.values import rule_key
from habitus.schemas.ids import derive

_STEPS_REMEMBERED = 256


def precedence(rule: StoredRule) -> tuple[int, bool, int, str]:
    """Sorts rules into the order in which they are tried."""
    return -rule.priority, rule.agent_id is None, -rule.saved, rule.id


class Rule:
    """A rule that is active or in shadow, ready to be tried."""

    __slots__ = ("id", "order", "stored", "trigger", "type")

    def __init__(self, stored: StoredRule) -> None:
        self.stored, self.id = stored, stored.id
        self.type = RULE_TYPES[stored.rule_type].model_validate(stored.params)
        self.trigger = Trigger(stored.trigger)
        self.order = precedence(stored)

    def in_force(self, agent_id: str | None, time: int) -> bool:
        expires_at = self.stored.expires_at
        return self.stored.agent_id in (None, agent_id) and (
            expires_at is None or expires_at > time
        )

    def matches(self, case: Case) -> bool:
        """Everything but the step pattern, which the book has checked."""
        if case.kind not in self.type.READS or not self.in_force(case.agent_id, case.time):
            return False
        return all(holds(case) for holds in self.trigger.tests.values())


class Fingerprint:
    """Names a set of rules, each at its version. `text` is empty for no rules."""

    def __init__(self) -> None:
        self._bits, self.text = 0, ""

    def toggle(self, rule: StoredRule) -> None:
        """Add the rule to the set, or take it out again."""
        self._bits ^= int(derive(str(rule.saved), str(rule.version))[:12], 16)
        self.text = f"{self._bits:012x}" if self._bits else ""


class _Shelf:
    """Rules filed under a piece of literal text."""

    def __init__(self) -> None:
        self.by_text: dict[str, dict[str, Rule]] = {}
        self.lengths: set[int] = set()


class RuleBook:
    """Finding a step's rules costs about the same however many other rules there are."""

    def __init__(self) -> None:
        self.live: dict[str, Rule] = {}
        self.version = Fingerprint()
        self._stored: dict[str, StoredRule] = {}
        self._by_rule_key: dict[str, dict[str, StoredRule]] = {}
        self._exact, self._prefixes, self._suffixes = _Shelf(), _Shelf(), _Shelf()
        self._by_step: dict[tuple[str, str], list[Rule]] = {}

    def update(self, key: str, record: StoredRule | None) -> None:
        self._by_step.clear()
        if before := self._stored.pop(key, None):
            self.version.toggle(before)
            self._by_rule_key.get(key_of(before) or "", {}).pop(before.id, None)
            if rule := self.live.pop(before.id, None):
                del self._place(rule)[rule.id]
        if record is not None:
            self._stored[key] = record
            self.version.toggle(record)
            if memory_key := key_of(record):
                self._by_rule_key.setdefault(memory_key, {})[record.id] = record
            if record.status in ("active", "shadow"):
                rule = self.live[record.id] = Rule(record)
                self._place(rule)[rule.id] = rule

    def for_step(self, name: str, step_id: str) -> list[Rule]:
        """The rules whose step pattern fits, in the order in which they are tried."""
        found = self._by_step.get((name, step_id))
        if found is None:
            near = {rule for text in {name, step_id} for rule in self._near(text)}
            found = [rule for rule in near if rule.trigger.fits_step(name, step_id)]
            found.sort(key=attrgetter("order"))
            if len(self._by_step) >= _STEPS_REMEMBERED:
                self._by_step.clear()
            self._by_step[name, step_id] = found
        return found

    def about(self, memory_key: str) -> list[StoredRule]:
        """The rules, whatever their status, that answer the question of a `rule:` key."""
        return sorted(self._by_rule_key.get(memory_key, {}).values(), key=attrgetter("saved"))

    def _place(self, rule: Rule) -> dict[str, Rule]:
        step = rule.trigger.step
        if step is None:
            shelf, text = self._prefixes, ""
        elif step.is_literal:
            shelf, text = self._exact, step.prefix
        elif len(step.suffix) > len(step.prefix):
            shelf, text = self._suffixes, step.suffix
        else:
            shelf, text = self._prefixes, step.prefix
        shelf.lengths.add(len(text))
        return shelf.by_text.setdefault(text, {})

    def _near(self, text: str) -> Iterator[Rule]:
        yield from self._exact.by_text.get(text, {}).values()
        for length in self._prefixes.lengths:
            yield from self._prefixes.by_text.get(text[:length], {}).values()
        for length in self._suffixes.lengths:
            yield from self._suffixes.by_text.get(text[-length:], {}).values()


def key_of(rule: StoredRule) -> str | None:
    """The `rule:` key of a rule about an empty field of a step."""
    pattern, data = rule.trigger.get("step_pattern"), rule.trigger.get("data_pattern")
    if rule.rule_type == "skip_on_empty" and pattern and data and data["operator"] == "empty":
        return rule_key(pattern, data["field"])
    return None


class Indexes(Protocol):
    """Where matching finds its rules: a `View`, or the Redis mirror."""

    def index(self, table: Table[Any], build: Callable[[], X], group: str = "") -> X: ...


def own_book(indexes: Indexes) -> RuleBook:
    return indexes.index(RULES, RuleBook)
