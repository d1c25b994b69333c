"""Answer a step with what it returned before. `caching.py` does the storing."""

from typing import Any

from habitus.memory.kernel.tables import Record, Table
from habitus.memory.kernel.view import View
from habitus.memory.rules.case import STARTED, Case, Effect
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.triggers.data import ABSENT, look_up
from habitus.memory.rules.types.base import RuleType, Seconds
from habitus.memory.values import keyed_hash
from habitus.schemas.envelope import Id
from habitus.schemas.times import SECOND


class CachedOutput(Record):
    rule_id: str
    key: str
    output: Any
    stored_at: int


CACHED_OUTPUTS = Table("cached_output", CachedOutput)  # grouped by rule id
REHEARSED = "shadow:"  # starts the keys of a rule in shadow, which stores no output


class CacheResult(RuleType):
    NAME = "cache_result"
    READS = (STARTED,)
    ACTIONS = ("cache",)
    KEEPS_STATE = True

    ttl_seconds: Seconds = 300
    cache_key_fields: list[Id] | None = None
    invalidate_on: list[Id] | None = None

    def key(self, view: View, case: Case) -> str | None:
        """None if a key field is missing."""
        inputs = {} if case.data is None else case.data
        if self.cache_key_fields is not None:
            inputs = {field: look_up(case.data, field) for field in self.cache_key_fields}
            if any(value is ABSENT for value in inputs.values()):
                return None
        return keyed_hash(view, [case.name, inputs, *([case.variant] if case.variant else ())])

    def effect(self, rule: StoredRule, case: Case) -> Effect | None:
        cached = self._fresh(rule, case, "")
        if cached is None:
            return None
        why = f"has this step's output from {(case.time - cached.stored_at) // SECOND} s ago"
        return Effect(verdict="use_cached", params={"output": cached.output}, why=why)

    def rehearse(self, rule: StoredRule, case: Case) -> Effect:
        return Effect(verdict="use_cached" if self._fresh(rule, case, REHEARSED) else None)

    def _fresh(self, rule: StoredRule, case: Case, prefix: str) -> CachedOutput | None:
        if case.view is None or (key := self.key(case.view, case)) is None:
            return None
        cached = case.view.get(CACHED_OUTPUTS, prefix + key, rule.id)
        if cached and 0 <= case.time - cached.stored_at < self.ttl_seconds * SECOND:
            return cached
        return None
