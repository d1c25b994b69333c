"""A user's or a role's rules, indexed by their step patterns, and compiled when first needed."""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from sys import intern
from typing import Any, Protocol

import msgspec

from habitus.memory.kernel.groups import Group, LazyIndex, X
from habitus.memory.kernel.tables import Table, short
from habitus.memory.rules.records import RULES, StoredRule
from habitus.memory.rules.rule import Rule
from habitus.memory.rules.shelves import Shelves
from habitus.memory.rules.triggers.globs import glob
from habitus.memory.values import rule_key
from habitus.schemas.ids import derive

_LIVE = ("active", "shadow")
_LOOKUPS_REMEMBERED = 512
_A_FILED_RULE, _A_LOOKUP = 50, 110  # in bytes


class _Where(msgspec.Struct, gc=False):
    step_pattern: str = "*"


class _Spine(msgspec.Struct, gc=False):
    """As much of a `StoredRule` as it takes to file it."""

    trigger: _Where
    action: str
    status: str = "active"
    version: int = 0
    saved: int = 0


_read_spine = msgspec.json.Decoder(_Spine).decode


class Fingerprint:
    """Names a set of rules, each at its version. `text` is empty for no rules."""

    __slots__ = ("text",)

    def __init__(self) -> None:
        self.text = ""

    def toggle(self, *rules: StoredRule | _Spine) -> None:
        """Add the rules to the set, or take them out again."""
        bits = int(self.text or "0", 16)
        for rule in rules:
            bits ^= _bits(rule.saved, rule.version)
        self.text = f"{bits:012x}" if bits else ""


@lru_cache(maxsize=4096)
def _bits(saved: int, version: int) -> int:
    return int(derive(str(saved), str(version))[:12], 16)


@lru_cache(maxsize=4096)
def _shared(lookup: tuple[str | None, str, str]) -> tuple[str | None, str, str]:
    """One copy for all the books that are asked about the same step."""
    return lookup


class RuleBook(LazyIndex):
    """`actions` has that of every live rule, and may have more."""

    __slots__ = ("_by_rule_key", "_found", "_group", "_rules", "_shelves", "actions", "version")

    def __init__(self) -> None:
        self.version, self.actions = Fingerprint(), frozenset[str]()
        self._group: Group | None = None
        self._rules: dict[str, Rule | None] = {}  # those compiled or deleted so far
        self._shelves = Shelves()
        self._found: dict[tuple[str | None, str, str], tuple[Rule, ...]] = {}
        self._by_rule_key: dict[str, set[str]] | None = None

    def start_from(self, group: Group) -> None:
        self._group, bodies = group, group.bodies()
        spines = list(map(_read_spine, bodies.values()))
        self.version.toggle(*spines)
        self.actions = _same_actions(frozenset([spine.action for spine in spines]))
        for key, spine in zip(bodies, spines, strict=True):
            if spine.status in _LIVE:
                self._shelves.add(glob(spine.trigger.step_pattern), intern(key))
        self._charge(_A_FILED_RULE * len(spines))

    def update(self, key: str, record: StoredRule | None) -> None:
        self._forget_lookups()
        if before := self._rule(key):
            self._file(key, before, present=False)
        rule = self._rules[key] = None if record is None else Rule(record)
        if rule is not None:
            self._file(key, rule, present=True)
            self.actions = _same_actions(self.actions | {rule.stored.action})
        self._charge(
            _A_FILED_RULE + (rule.weight if rule else 0) - (before.weight if before else 0)
        )

    def get(self, rule_id: str) -> Rule | None:
        """Whatever its status."""
        return self._rules.get(rule_id) or self._rule(short(rule_id))

    def live(self, rule_id: str) -> Rule | None:
        """If it is active or in shadow."""
        rule = self._rules.get(rule_id) or self._rule(short(rule_id))
        return rule if rule is not None and rule.stored.status in _LIVE else None

    def all_live(self) -> list[Rule]:
        return [rule for rule in self._all().values() if rule.stored.status in _LIVE]

    def for_step(self, name: str, step_id: str, kind: str | None = None) -> tuple[Rule, ...]:
        """The live rules that fit the step, and read `kind` if given, in the order of trying."""
        found = self._found.get((kind, name, step_id))
        if found is None:
            keys = {*self._shelves.near(name), *self._shelves.near(step_id)}
            rules = [
                rule
                for rule in map(self._rule, keys)
                if rule
                and (kind is None or kind in rule.type.READS)
                and rule.trigger.fits_step(name, step_id)
            ]
            if len(self._found) >= _LOOKUPS_REMEMBERED:
                self._forget_lookups()
            found = tuple(sorted(rules, key=attrgetter("order")))
            self._found[_shared((kind, name, step_id))] = found
            self._charge(_A_LOOKUP + 8 * len(found))
        return found

    def about(self, memory_key: str) -> list[StoredRule]:
        """The rules, whatever their status, that answer the question of a `rule:` key."""
        if self._by_rule_key is None:
            self._by_rule_key = {}
            for key, rule in self._all().items():
                if question := key_of(rule.stored):
                    self._by_rule_key.setdefault(question, set()).add(key)
        rules = map(self._rule, self._by_rule_key.get(memory_key, ()))
        return sorted((rule.stored for rule in rules if rule), key=attrgetter("saved", "id"))

    def _rule(self, key: str) -> Rule | None:
        if key in self._rules:
            return self._rules[key]
        body = None if self._group is None else self._group.bodies().get(key)
        if body is None:
            return None
        rule = self._rules[intern(key)] = Rule(RULES.decode(body))
        self._charge(rule.weight)
        return rule

    def _all(self) -> dict[str, Rule]:
        keys = sorted({*self._rules, *(self._group.bodies() if self._group else ())})
        return {key: rule for key in keys if (rule := self._rule(key))}

    def _file(self, key: str, rule: Rule, *, present: bool) -> None:
        stored, shelves = rule.stored, self._shelves
        self.version.toggle(stored)
        if stored.status in _LIVE:
            (shelves.add if present else shelves.remove)(rule.trigger.step or glob("*"), key)
        if self._by_rule_key is not None and (question := key_of(stored)):
            self._by_rule_key.setdefault(question, set()).symmetric_difference_update([key])

    def _forget_lookups(self) -> None:
        self._charge(-sum(_A_LOOKUP + 8 * len(found) for found in self._found.values()))
        self._found.clear()

    def _charge(self, size: int) -> None:
        if self._group is not None:
            self._group.charge(size)


@lru_cache(maxsize=1024)
def _same_actions(actions: frozenset[str]) -> frozenset[str]:
    return actions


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
