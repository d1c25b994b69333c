"""A user's or a role's rules, indexed by their step patterns, and compiled when first needed."""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from sys import intern
from typing import Any, Protocol
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from habitus.memory.kernel.cache import Group, LazyIndex, X
from habitus.memory.kernel.tables import Table, encode, short
from habitus.memory.rules.case import Case
from habitus.memory.rules.records import RULES, StoredRule
from habitus.memory.rules.triggers import Glob, Test, Trigger, glob
from habitus.memory.rules.types import RULE_TYPES
from habitus.memory.values import rule_key
from habitus.schemas.ids import SEPARATOR, derive

# About what Python spends, in bytes, beside a multiple of the JSON.
_A_RULE, _A_SHARED_PART = 380, 900
_LIVE = ("active", "shadow")
_LOOKUPS_REMEMBERED = 512
_A_FILED_RULE, _A_BODY, _A_LOOKUP, _A_NEW_STEP = 50, 130, 110, 170  # in bytes


class _Params:
    __slots__ = ("__weakref__", "checked", "written")

    def __init__(self, rule_type: str, text: bytes) -> None:
        self.written = msgspec.json.decode(text)
        self.checked = RULE_TYPES[rule_type].model_validate(self.written)


# Each lives for as long as some rule has it.
_TRIGGERS: WeakValueDictionary[bytes, Trigger] = WeakValueDictionary()
_PARAMS: WeakValueDictionary[tuple[str, bytes], _Params] = WeakValueDictionary()


def precedence(rule: StoredRule) -> tuple[int, bool, int, str]:
    """Sorts rules into the order in which they are tried."""
    return -rule.priority, rule.agent_id is None, -rule.saved, rule.id


class Rule:
    """`holds` tests a case for all but its kind and its step, which the book has checked.

    `weight` is about how many bytes it added to what other rules already took.
    """

    __slots__ = ("_params", "holds", "id", "shadow", "stored", "trigger", "type", "weight")

    def __init__(self, stored: StoredRule) -> None:
        self.weight = _A_RULE
        if stored.name or stored.description:
            self.weight += 100 + len(stored.name or "") + len(stored.description or "")
        text = encode(stored.trigger)
        if (trigger := _TRIGGERS.get(text)) is None:
            trigger = _TRIGGERS[text] = Trigger(msgspec.json.decode(text))
            self.weight += _A_SHARED_PART + 4 * len(text)
        key = stored.rule_type, encode(stored.params)
        if (params := _PARAMS.get(key)) is None:
            params = _PARAMS[key] = _Params(*key)
            self.weight += _A_SHARED_PART + 4 * len(key[1])
        self.id, self.shadow = intern(stored.id), stored.status == "shadow"
        self.trigger, self.type, self._params = trigger, params.checked, params
        # The same values in shared objects, since a worker may hold 200,000 rules.
        never_changed = stored.updated_at == stored.created_at
        self.stored = replace(
            stored,
            id=self.id,
            rule_type=self.type.NAME,
            action=intern(stored.action),
            trigger=trigger.condition,
            params=params.written,
            updated_at=stored.created_at if never_changed else stored.updated_at,
        )
        self.holds = _while_in_force(self.stored, trigger.holds)

    @property
    def order(self) -> tuple[int, bool, int, str]:
        return precedence(self.stored)

    def in_force(self, agent_id: str | None, time: int) -> bool:
        return _in_force(self.stored, agent_id, time)


def _in_force(rule: StoredRule, agent_id: str | None, time: int) -> bool:
    return rule.agent_id in (None, agent_id) and (rule.expires_at is None or rule.expires_at > time)


def _while_in_force(rule: StoredRule, holds: Test) -> Test:
    if rule.agent_id is None and rule.expires_at is None:
        return holds

    def holds_now(case: Case) -> bool:
        return _in_force(rule, case.agent_id, case.time) and holds(case)

    return holds_now


class PatternIndex:
    """Finding a step's rules costs about the same however many other rules there are.

    The keys under one text are joined into a string, so that a lone key takes no more memory.
    """

    __slots__ = ("_exact", "_prefix_lengths", "_prefixes", "_suffix_lengths", "_suffixes")

    def __init__(self) -> None:
        self._exact: dict[str, str] = {}
        self._prefixes: dict[str, str] = {}
        self._suffixes: dict[str, str] = {}
        self._prefix_lengths: tuple[int, ...] = ()
        self._suffix_lengths: tuple[int, ...] = ()

    def add(self, step: Glob, key: str) -> None:
        shelf, text = self._place(step)
        shelf[text] = shelf[text] + SEPARATOR + key if text in shelf else key
        if shelf is self._prefixes and len(text) not in self._prefix_lengths:
            self._prefix_lengths += (len(text),)
        elif shelf is self._suffixes and len(text) not in self._suffix_lengths:
            self._suffix_lengths += (len(text),)

    def remove(self, step: Glob, key: str) -> None:
        shelf, text = self._place(step)
        others = shelf.pop(text).split(SEPARATOR)
        others.remove(key)
        if others:
            shelf[text] = SEPARATOR.join(others)

    def near(self, text: str) -> list[str]:
        """Those that may fit a step with this name or id. No other can."""
        found = [self._exact.get(text)]
        found += [self._prefixes.get(text[:length]) for length in self._prefix_lengths]
        found += [self._suffixes.get(text[-length:]) for length in self._suffix_lengths]
        return [key for keys in found if keys is not None for key in keys.split(SEPARATOR)]

    def _place(self, step: Glob) -> tuple[dict[str, str], str]:
        if step.is_literal:
            return self._exact, step.prefix
        if len(step.suffix) > len(step.prefix):
            return self._suffixes, step.suffix
        return self._prefixes, step.prefix


class _Where(msgspec.Struct, gc=False):
    step_pattern: str = "*"


class _RuleHeader(msgspec.Struct, gc=False):
    """As much of a `StoredRule` as it takes to file it."""

    trigger: _Where
    action: str
    status: str = "active"
    version: int = 0
    saved: int = 0
    deactivated_by: str | None = None
    learned_from_errors: str | None = None


_read_spine = msgspec.json.Decoder(_RuleHeader).decode


class Fingerprint:
    """Names a set of rules, each at its version. `text` is empty for no rules."""

    __slots__ = ("text",)

    def __init__(self) -> None:
        self.text = ""

    def toggle(self, *rules: StoredRule | _RuleHeader) -> None:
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


class RuleIndex(LazyIndex):
    """`actions` has that of every live rule, and may have more. `resting` has the keys of the
    learned retries that turned themselves off.

    `update` compiles nothing, so a rule that cannot be compiled can still be changed or deleted.
    """

    __slots__ = (
        "_by_rule_key",
        "_found",
        "_found_weight",
        "_group",
        "_rules",
        "_shelves",
        "_updated",
        "actions",
        "resting",
        "version",
    )

    def __init__(self) -> None:
        self.version, self.actions = Fingerprint(), frozenset[str]()
        self.resting: tuple[str, ...] = ()
        self._group: Group | None = None
        self._rules: dict[str, Rule] = {}  # those compiled so far
        self._updated: dict[str, bytes] = {}  # and not compiled since; empty if deleted
        self._shelves = PatternIndex()
        self._found: dict[tuple[str | None, str, str], tuple[Rule, ...]] = {}
        self._found_weight = 0
        self._by_rule_key: dict[str, set[str]] | None = None

    def start_from(self, group: Group) -> None:
        self._group, bodies = group, group.bodies()
        spines = list(map(_read_spine, bodies.values()))
        self.version.toggle(*spines)
        self.actions = _same_actions(frozenset([spine.action for spine in spines]))
        for key, spine in zip(bodies, spines, strict=True):
            if spine.status in _LIVE:
                self._shelves.add(glob(spine.trigger.step_pattern), intern(key))
            elif _is_resting(spine):
                self.resting += (key,)
        self._charge(_A_FILED_RULE * len(spines))

    def update(self, key: str, record: StoredRule | None) -> None:
        self._forget_lookups()
        if before := self._stored(key):
            self._file(key, before, present=False)
        if compiled := self._rules.pop(key, None):
            self._charge(-compiled.weight)
        self._forget_update(key)
        body = self._updated[key] = b"" if record is None else encode(record)
        self._charge(_A_FILED_RULE + _A_BODY + len(body))
        if record is not None:
            self._file(key, record, present=True)
            self.actions = _same_actions(self.actions | {record.action})

    def get(self, rule_id: str) -> Rule | None:
        """Whatever its status."""
        return self._rules.get(rule_id) or self._rule(short(rule_id))

    def live(self, rule_id: str) -> Rule | None:
        """If it is active or in shadow."""
        if rule := self._rules.get(rule_id):
            return rule if rule.stored.status in _LIVE else None
        stored = self._stored(short(rule_id))
        return self.get(rule_id) if stored is not None and stored.status in _LIVE else None

    def all_live(self) -> list[Rule]:
        return list(filter(None, map(self.live, self._keys())))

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
            shared = _shared(lookup := (kind, name, step_id))
            self._found[shared] = found
            weight = _A_LOOKUP + 8 * len(found)
            if shared is lookup:  # no other book is known to hold these names
                weight += _A_NEW_STEP + len(name) + len(step_id)
            self._found_weight += weight
            self._charge(weight)
        return found

    def about(self, memory_key: str) -> list[StoredRule]:
        """The rules, whatever their status, that answer the question of a `rule:` key."""
        if self._by_rule_key is None:
            self._by_rule_key = {}
            for key in self._keys():
                if (stored := self._stored(key)) and (question := key_of(stored)):
                    self._by_rule_key.setdefault(question, set()).add(key)
        rules = map(self._stored, self._by_rule_key.get(memory_key, ()))
        return sorted(filter(None, rules), key=attrgetter("saved", "id"))

    def _rule(self, key: str) -> Rule | None:
        rule = self._rules.get(key)
        if rule is None and (stored := self._stored(key)):
            rule = self._rules[intern(key)] = Rule(stored)
            self._charge(rule.weight)
            self._forget_update(key)
        return rule

    def _stored(self, key: str) -> StoredRule | None:
        if rule := self._rules.get(key):
            return rule.stored
        body = self._updated.get(key)
        if body is None and self._group is not None:
            body = self._group.bodies().get(key)
        return RULES.decode(body) if body else None

    def _keys(self) -> list[str]:
        """They include those of deleted rules."""
        committed = self._group.bodies() if self._group else ()
        return sorted({*self._rules, *self._updated, *committed})

    def _file(self, key: str, stored: StoredRule, *, present: bool) -> None:
        self.version.toggle(stored)
        if stored.status in _LIVE:
            step = glob(stored.trigger.get("step_pattern", "*"))
            (self._shelves.add if present else self._shelves.remove)(step, key)
        elif _is_resting(stored):
            self.resting = tuple({*self.resting} ^ {key})
        if self._by_rule_key is not None and (question := key_of(stored)):
            self._by_rule_key.setdefault(question, set()).symmetric_difference_update([key])

    def _forget_update(self, key: str) -> None:
        if (body := self._updated.pop(key, None)) is not None:
            self._charge(-_A_BODY - len(body))

    def _forget_lookups(self) -> None:
        self._charge(-self._found_weight)
        self._found_weight = 0
        self._found.clear()

    def _charge(self, size: int) -> None:
        if self._group is not None:
            self._group.add_size(size)


@lru_cache(maxsize=1024)
def _same_actions(actions: frozenset[str]) -> frozenset[str]:
    return actions


def _is_resting(rule: StoredRule | _RuleHeader) -> bool:
    return rule.deactivated_by == "low_score" and rule.learned_from_errors is not None


def key_of(rule: StoredRule) -> str | None:
    """The `rule:` key of a rule about an empty field of a step."""
    pattern, data = rule.trigger.get("step_pattern"), rule.trigger.get("data_pattern")
    if rule.rule_type == "skip_on_empty" and pattern and data and data["operator"] == "empty":
        return rule_key(pattern, data["field"])
    return None


class Indexes(Protocol):
    """Where matching finds its rules: a `View`, or the Redis mirror."""

    def index(self, table: Table[Any], build: Callable[[], X], group: str = "") -> X: ...


def own_rules(indexes: Indexes) -> RuleIndex:
    return indexes.index(RULES, RuleIndex)
