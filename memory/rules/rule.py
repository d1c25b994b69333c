"""One rule, ready to be tried. Equal triggers and equal parameters are compiled only once."""

from sys import intern
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from habitus.memory.kernel.tables import encode
from habitus.memory.rules.case import Case
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.triggers.trigger import Test, Trigger
from habitus.memory.rules.types.table import RULE_TYPES

# About what Python spends, in bytes, beside a multiple of the JSON.
_A_RULE, _A_SHARED_PART = 380, 900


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
