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
from habitus.memory.rules.records import RULES, SHARED_RULES, StoredRule, is_shared_key
from habitus.memory.rules.triggers import Glob, Test, Trigger, glob
from habitus.memory.rules.types import RULE_TYPES, ProtectDependency, RequireApproval
from habitus.memory.values import rule_key
from habitus.schemas.ids import SEPARATOR, derive

# About what Python spends, in bytes, beside a multiple of the JSON.
_RULE_BYTES, _SHARED_PART_BYTES = 380, 900
_HEADER_BYTES, _BODY_BYTES, _LOOKUP_BYTES, _NEW_STEP_BYTES = 50, 130, 110, 170
_LIVE = ("active", "shadow")
_LOOKUPS_REMEMBERED = 512
_BREADTHS = {"user": 0, "role": 1, "tenant": 2}


class _Params:
    __slots__ = ("__weakref__", "checked", "written")

    def __init__(self, rule_type: str, text: bytes) -> None:
        self.written = msgspec.json.decode(text)
        self.checked = RULE_TYPES[rule_type].model_validate(self.written)


# Each lives for as long as some rule has it.
_TRIGGERS: WeakValueDictionary[tuple[bytes, bool], Trigger] = WeakValueDictionary()
_PARAMS: WeakValueDictionary[tuple[str, bytes], _Params] = WeakValueDictionary()


def precedence(rule: StoredRule) -> tuple[int, int, bool, int, str]:
    """Sorts rules into the order in which they are tried."""
    breadth = _BREADTHS[rule.scope]
    return (
        -breadth if rule.enforced else breadth,
        -rule.priority,
        rule.agent_id is None,
        -rule.saved,
        rule.id,
    )


class Rule:
    """`holds` tests a case for all but its kind and its step, which the index has checked.

    `weight` is about how many bytes it added to what other rules already took.
    """

    __slots__ = (
        "_params",
        "holds",
        "id",
        "is_guard",
        "key",
        "protects",
        "shadow",
        "stored",
        "trigger",
        "type",
        "verdict",
        "weight",
    )

    def __init__(self, stored: StoredRule) -> None:
        self.weight = _RULE_BYTES
        if stored.name or stored.description:
            self.weight += 100 + len(stored.name or "") + len(stored.description or "")
        text, closed = encode(stored.trigger), RULE_TYPES[stored.rule_type].FAILS_CLOSED
        if (trigger := _TRIGGERS.get((text, closed))) is None:
            trigger = Trigger(msgspec.json.decode(text), fails_closed=closed)
            _TRIGGERS[text, closed] = trigger
            self.weight += _SHARED_PART_BYTES + 4 * len(text)
        key = stored.rule_type, encode(stored.params)
        if (params := _PARAMS.get(key)) is None:
            params = _PARAMS[key] = _Params(*key)
            self.weight += _SHARED_PART_BYTES + 4 * len(key[1])
        self.id, self.shadow = intern(stored.id), stored.status == "shadow"
        self.key, self.protects = intern(stored.key), stored.rule_type == ProtectDependency.NAME
        self.is_guard = stored.rule_type == RequireApproval.NAME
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
        self.verdict = self.type.ACTIONS[stored.action]  # that its action gives, if any
        self.holds = _while_in_force(self.stored, trigger.holds)

    @property
    def order(self) -> tuple[int, int, bool, int, str]:
        return precedence(self.stored)

    def in_force(self, agent_id: str | None, time: int) -> bool:
        return _in_force(self.stored, agent_id, time)

    def is_for(self, case: Case) -> bool:
        """Whatever its trigger says."""
        return _is_for(self.stored, case)


def _is_for(rule: StoredRule, case: Case) -> bool:
    return rule.role_id in (None, case.role_id) and _in_force(rule, case.agent_id, case.time)


def _in_force(rule: StoredRule, agent_id: str | None, time: int) -> bool:
    return rule.agent_id in (None, agent_id) and (rule.expires_at is None or rule.expires_at > time)


def _while_in_force(rule: StoredRule, holds: Test) -> Test:
    if rule.agent_id is None and rule.expires_at is None and rule.role_id is None:
        return holds

    def holds_now(case: Case) -> bool:
        return _is_for(rule, case) and holds(case)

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
        keys, text = self._place(step)
        keys[text] = keys[text] + SEPARATOR + key if text in keys else key
        if keys is self._prefixes and len(text) not in self._prefix_lengths:
            self._prefix_lengths += (len(text),)
        elif keys is self._suffixes and len(text) not in self._suffix_lengths:
            self._suffix_lengths += (len(text),)

    def remove(self, step: Glob, key: str) -> None:
        keys, text = self._place(step)
        others = keys.pop(text).split(SEPARATOR)
        others.remove(key)
        if others:
            keys[text] = SEPARATOR.join(others)

    def candidates(self, text: str) -> list[str]:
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


class _TriggerHeader(msgspec.Struct, gc=False):
    step_pattern: str = "*"


class _RuleHeader(msgspec.Struct, gc=False):
    """As much of a `StoredRule` as it takes to index it."""

    trigger: _TriggerHeader
    action: str
    status: str = "active"
    version: int = 0
    saved: int = 0
    deactivated_by: str | None = None
    learned_from_errors: str | None = None


_read_header = msgspec.json.Decoder(_RuleHeader).decode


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


class RuleIndex(LazyIndex):
    """The rules of one user, the promoted ones of one role, or a tenant's shared ones.

    `actions` has that of every live rule, and may have more. `auto_disabled_retries` has the keys
    of the learned retries that turned themselves off.

    `update` compiles nothing, so a rule that cannot be compiled can still be changed or deleted.
    """

    __slots__ = (
        "_by_rule_key",
        "_group",
        "_lookups",
        "_lookups_weight",
        "_patterns",
        "_rules",
        "_updated",
        "actions",
        "auto_disabled_retries",
        "version",
    )

    def __init__(self) -> None:
        self.version, self.actions = Fingerprint(), frozenset[str]()
        self.auto_disabled_retries: tuple[str, ...] = ()
        self._group: Group | None = None
        self._rules: dict[str, Rule] = {}  # those compiled so far
        self._updated: dict[str, bytes] = {}  # and not compiled since; empty if deleted
        self._patterns = PatternIndex()
        self._lookups: dict[tuple[str | None, str, str], tuple[Rule, ...]] = {}
        self._lookups_weight = 0
        self._by_rule_key: dict[str, set[str]] | None = None

    def start_from(self, group: Group) -> None:
        self._group, bodies = group, group.bodies()
        headers = list(map(_read_header, bodies.values()))
        self.version.toggle(*headers)
        self.actions = _interned_actions(frozenset([header.action for header in headers]))
        for key, header in zip(bodies, headers, strict=True):
            if header.status in _LIVE:
                self._patterns.add(glob(header.trigger.step_pattern), intern(key))
            elif _is_auto_disabled_retry(header):
                self.auto_disabled_retries += (key,)
        self._add_size(_HEADER_BYTES * len(headers))

    def update(self, key: str, record: StoredRule | None) -> None:
        self._forget_lookups()
        if before := self._stored(key):
            self._toggle(key, before, present=False)
        if compiled := self._rules.pop(key, None):
            self._add_size(-compiled.weight)
        self._forget_update(key)
        body = self._updated[key] = b"" if record is None else encode(record)
        self._add_size(_HEADER_BYTES + _BODY_BYTES + len(body))
        if record is not None:
            self._toggle(key, record, present=True)
            self.actions = _interned_actions(self.actions | {record.action})

    def get(self, key: str) -> Rule | None:
        """Whatever its status."""
        return self._rules.get(key) or self._rule(short(key))

    def live(self, key: str) -> Rule | None:
        """If it is active or in shadow."""
        if rule := self._rules.get(key):
            return rule if rule.stored.status in _LIVE else None
        stored = self._stored(short(key))
        return self.get(key) if stored is not None and stored.status in _LIVE else None

    def active(self, key: str, time: int) -> Rule | None:
        """If it is active, and has not lapsed."""
        rule = self.live(key)
        is_on = rule and not rule.shadow and rule.in_force(rule.stored.agent_id, time)
        return rule if is_on else None

    def all_live(self) -> list[Rule]:
        return list(filter(None, map(self.live, self._keys())))

    def for_step(self, name: str, step_id: str, kind: str | None = None) -> tuple[Rule, ...]:
        """The live rules that fit the step, and read `kind` if given, in the order of trying."""
        found = self._lookups.get((kind, name, step_id))
        if found is not None:
            return found
        if not step_id.startswith(f"{name}:"):
            return self._look_up(name, step_id, kind)
        # Such an id names one call, and would only crowd out the look-ups that come again.
        by_name = self.for_step(name, name, kind)
        keys = {*self._patterns.candidates(step_id)}.difference([rule.key for rule in by_name])
        by_id = [rule for rule in self._fitting(keys, name, step_id, kind) if rule not in by_name]
        return tuple(sorted([*by_name, *by_id], key=attrgetter("order"))) if by_id else by_name

    def about(self, memory_key: str) -> list[StoredRule]:
        """The rules, whatever their status, that answer the question of a `rule:` key."""
        if self._by_rule_key is None:
            self._by_rule_key = {}
            for key in self._keys():
                if (stored := self._stored(key)) and (question := key_of(stored)):
                    self._by_rule_key.setdefault(question, set()).add(key)
        rules = map(self._stored, self._by_rule_key.get(memory_key, ()))
        return sorted(filter(None, rules), key=attrgetter("saved", "id"))

    def _look_up(self, name: str, step_id: str, kind: str | None) -> tuple[Rule, ...]:
        keys = {*self._patterns.candidates(name), *self._patterns.candidates(step_id)}
        found = tuple(sorted(self._fitting(keys, name, step_id, kind), key=attrgetter("order")))
        if len(self._lookups) >= _LOOKUPS_REMEMBERED:
            self._forget_lookups()
        shared = _interned_lookup(lookup := (kind, name, step_id))
        self._lookups[shared] = found
        weight = _LOOKUP_BYTES + 8 * len(found)
        if shared is lookup:  # no other index is known to hold these names
            weight += _NEW_STEP_BYTES + len(name) + len(step_id)
        self._lookups_weight += weight
        self._add_size(weight)
        return found

    def _fitting(self, keys: set[str], name: str, step_id: str, kind: str | None) -> list[Rule]:
        return [
            rule
            for rule in map(self._rule, keys)
            if rule
            and (kind is None or kind in rule.type.READS)
            and rule.trigger.fits_step(name, step_id)
        ]

    def _rule(self, key: str) -> Rule | None:
        rule = self._rules.get(key)
        if rule is None and (stored := self._stored(key)):
            rule = self._rules[intern(key)] = Rule(stored)
            self._add_size(rule.weight)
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

    def _toggle(self, key: str, stored: StoredRule, *, present: bool) -> None:
        self.version.toggle(stored)
        if stored.status in _LIVE:
            step = glob(stored.trigger.get("step_pattern", "*"))
            (self._patterns.add if present else self._patterns.remove)(step, key)
        elif _is_auto_disabled_retry(stored):
            self.auto_disabled_retries = tuple({*self.auto_disabled_retries} ^ {key})
        if self._by_rule_key is not None and (question := key_of(stored)):
            self._by_rule_key.setdefault(question, set()).symmetric_difference_update([key])

    def _forget_update(self, key: str) -> None:
        if (body := self._updated.pop(key, None)) is not None:
            self._add_size(-_BODY_BYTES - len(body))

    def _forget_lookups(self) -> None:
        self._add_size(-self._lookups_weight)
        self._lookups_weight = 0
        self._lookups.clear()

    def _add_size(self, size: int) -> None:
        if self._group is not None:
            self._group.add_size(size)


@lru_cache(maxsize=4096)
def _interned_lookup(lookup: tuple[str | None, str, str]) -> tuple[str | None, str, str]:
    """One copy for all the indexes that are asked about the same step."""
    return lookup


@lru_cache(maxsize=1024)
def _interned_actions(actions: frozenset[str]) -> frozenset[str]:
    return actions


def _is_auto_disabled_retry(rule: StoredRule | _RuleHeader) -> bool:
    return rule.deactivated_by == "low_score" and rule.learned_from_errors is not None


def key_of(rule: StoredRule) -> str | None:
    """The `rule:` key of a rule about an empty field of a step."""
    pattern, data = rule.trigger.get("step_pattern"), rule.trigger.get("data_pattern")
    if rule.rule_type == "skip_on_empty" and pattern and data and data["operator"] == "empty":
        return rule_key(pattern, data["field"])
    return None


class Indexes(Protocol):
    """Where matching finds its rules: a `View`, or the rule cache in Redis."""

    def index(self, table: Table[Any], build: Callable[[], X], group: str = "") -> X: ...


def own_rules(indexes: Indexes) -> RuleIndex:
    return indexes.index(RULES, RuleIndex)


def shared_rules(indexes: Indexes) -> RuleIndex:
    """As a user's lane has them."""
    return indexes.index(SHARED_RULES, RuleIndex)


def rules_with(indexes: Indexes, key: str) -> RuleIndex:
    """Where a user's lane finds the rule of this key."""
    return indexes.index(SHARED_RULES if is_shared_key(key) else RULES, RuleIndex)
