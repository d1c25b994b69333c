"""The rule types. Each is a class, and a line in the table at the end."""

import math
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from habitus.memory.fleet.outcomes import outcome_of
from habitus.memory.kernel.context import View
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.case import COMPLETED, FAILED, STARTED, Case, Effect, Notice
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.stats import streak_of
from habitus.memory.rules.triggers import ABSENT, as_number, data_test, look_up
from habitus.memory.values import keyed_hash
from habitus.schemas.envelope import Id, Json, Name
from habitus.schemas.ids import derive
from habitus.schemas.outputs import Verdict
from habitus.schemas.rules import DataPattern, Strict
from habitus.schemas.steps import MOST_SHOWN, UowCompleted
from habitus.schemas.times import DAY, SECOND

Milliseconds = Annotated[float, Field(ge=0, le=1e12)]
Seconds = Annotated[float, Field(gt=0, le=1e9)]
Text = Annotated[str, Field(max_length=2000)]
MOST_PEOPLE = 100
People = Annotated[list[Name], Field(max_length=MOST_PEOPLE)]

Actions = Mapping[str, Verdict | None]  # by name, the verdict that each gives, if any

_ENDING_ACTIONS: Actions = {"skip": "skip", "skip_remaining": "skip_remaining", "stop": "stop"}
_WHAT_IT_DOES = {
    "skip": "skips this step",
    "skip_remaining": "skips the remaining steps",
    "stop": "stops the run",
}
LEARNED_JITTER = 0.5
_MOST_JITTER_MS = 15_000
_PROTECTED_BACKOFFS_MS = (1000, 3000, 9000, 27_000, 60_000)
_ONE_EACH = "give each person an entry of their own"
_MISTYPED_PEOPLE = (
    (re.compile(r"@[^@]*@").search, f"has more than one @: {_ONE_EACH}"),
    (
        re.compile(r"(?s)(?=.*@).*[<>]|[^<>]*<[^<>]*>$").match,
        "has < or >: give the id alone, with no name or brackets around it",
    ),
    (re.compile(r"(?s)(?=.*@).*[,;]").match, f"has a comma or semicolon beside an @: {_ONE_EACH}"),
)
_MISTYPED_FIELDS = (
    (re.compile("[,;]").search, "has a comma or semicolon: give each field an entry of its own"),
)


class AdaptiveThreshold(Strict):
    applications: PositiveInt
    success_rate: Annotated[float, Field(ge=0, le=1)]
    adjust: Json


class RuleType(Strict):
    """A subclass's fields are the `params` of a rule's action."""

    NAME: ClassVar[str]
    READS: ClassVar[tuple[str, ...]]  # the types of event that it is tried on
    ACTIONS: ClassVar[Actions]
    NEEDS: ClassVar[str | None] = None  # a part of the trigger that must be there
    TAKES_NO: ClassVar[tuple[str, ...]] = ()  # and those that must not
    SETTLES: ClassVar[bool] = True  # false for a type that no run's outcome speaks for or against
    TURNS_OFF: ClassVar[bool] = True  # false for one that cannot be why a run failed
    KEEPS_STATE: ClassVar[bool] = False  # true if only the stream can answer for it
    GOVERNS: ClassVar[bool] = False  # true if it applies to a start whichever rule let that run
    FAILS_CLOSED: ClassVar[bool] = False  # true if it holds where its data cannot be tested
    PEOPLE: ClassVar[tuple[str, ...]] = ()  # the params that list people, perhaps by e-mail address

    adaptive_threshold: AdaptiveThreshold | None = None

    def check_people(self) -> None:
        """Raises `ValueError`. Only for what a person gives: an erasure shortens lists."""

    def check_entries(self, before: Json) -> None:
        """Raises `ValueError` for a mistyped entry of a list, unless the params `before` had it."""

    @abstractmethod
    def effect(self, rule: StoredRule, case: Case) -> Effect | None:
        """Called once the trigger holds. It changes nothing; None passes the rule over."""

    def needs_state(self, case: Case) -> bool:
        """Whether only the stream can answer this case."""
        return self.KEEPS_STATE

    def shadow_effect(self, rule: StoredRule, case: Case) -> Effect | None:
        """What it would do, for a rule in shadow."""
        return self.effect(rule, case)

    def why_passed_over(self, case: Case) -> str:
        """For an explanation, when `effect` gave None."""
        return "one of its conditions failed"


def title(rule: StoredRule) -> str:
    return f'"{rule.name or rule.id}"'


class SkipOnEmpty(RuleType):
    NAME = "skip_on_empty"
    READS = (STARTED, COMPLETED)
    ACTIONS: ClassVar[Actions] = {"continue": None, **_ENDING_ACTIONS}
    NEEDS = "data_pattern"

    alert: bool = False
    log_warning: bool = False

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        field = rule.trigger["data_pattern"]["field"]
        if rule.action == "continue":
            effect = Effect(waives=field, why=f"continues without {field}")
        else:
            why = f"{_WHAT_IT_DOES[rule.action]}, because of {field}"
            effect = Effect(verdict=self.ACTIONS[rule.action], why=why)
        if self.log_warning:
            effect.params = {"log_warning": True}
        if self.alert or rule.action == "stop":
            message = f"At {case.name}, rule {title(rule)} {effect.why}."
            effect.notice = Notice(kind="alert", message=message, severity="medium")
        return effect


class AutoApproval(RuleType):
    NAME = "auto_approval"
    READS = (STARTED,)
    ACTIONS: ClassVar[Actions] = {"auto_approve": "approve"}
    NEEDS = "step_pattern"

    conditions: list[DataPattern] | None = None
    reason: Text | None = None
    notify: bool = False

    @field_validator("conditions")
    @classmethod
    def _compile(cls, conditions: list[DataPattern] | None) -> list[DataPattern] | None:
        for condition in conditions or ():
            data_test(condition.model_dump())
        return conditions

    @cached_property
    def _tests(self) -> list[Callable[[Case], bool]]:
        return [data_test(condition.model_dump()) for condition in self.conditions or ()]

    def effect(self, rule: StoredRule, case: Case) -> Effect | None:
        if not (case.needs_approval and all(holds(case) for holds in self._tests)):
            return None
        if _is_below_what_was_meant(rule, case):
            return None
        effect = Effect(verdict="approve", why="approves")
        if self.reason:
            effect.why, effect.params = f"approves: {self.reason}", {"reason": self.reason}
        if self.notify:
            message = f"Rule {title(rule)} approved {case.name}."
            effect.notice = Notice(kind="auto_approved", message=message)
        return effect

    def why_passed_over(self, case: Case) -> str:
        return super().why_passed_over(case) if case.needs_approval else "this is no approval step"


def _is_below_what_was_meant(rule: StoredRule, case: Case) -> bool:
    """Whoever answered "up to 50" did not mean a refund of minus 99,999."""
    bound = rule.trigger.get("data_pattern")
    if rule.created_from != "user_decision" or not bound or bound["operator"] not in ("<", "<="):
        return False
    amount = as_number(look_up(case.data, bound["field"]))
    return amount is not None and amount < 0


class RequireApproval(RuleType):
    """A guard. It gives no verdict: `matching` makes an approval step of what it holds for."""

    NAME = "require_approval"
    READS = (STARTED,)
    ACTIONS: ClassVar[Actions] = {"ask": None}
    TAKES_NO = ("error_pattern",)
    SETTLES = TURNS_OFF = False  # a run that fails for a rejection is no failure of the guard
    FAILS_CLOSED = True
    PEOPLE = ("approvers", "escalate_to")

    approvers: People | None = None
    quorum: PositiveInt = 1
    allow_self: bool | None = None
    show: Annotated[list[Id], Field(max_length=MOST_SHOWN)] | None = None
    escalate_to: People | None = None
    escalate_after_seconds: Seconds | None = None
    timeout_seconds: Seconds | None = None

    @field_validator(*PEOPLE)
    @classmethod
    def _are_ids(cls, people: list[str] | None) -> list[str] | None:
        if any(person != person.strip() for person in people or ()):
            raise ValueError("an id begins or ends with a space")
        return people

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if self.adaptive_threshold is not None:
            raise ValueError("a guard takes no adaptive_threshold: only a person changes it")
        if self.allow_self is False and self.approvers is None:
            raise ValueError("allow_self false needs approvers, or nobody could answer")
        if (self.escalate_to is None) != (self.escalate_after_seconds is None):
            raise ValueError("escalate_to and escalate_after_seconds need each other")
        if (self.escalate_after_seconds or 0) >= (self.timeout_seconds or 7 * DAY / SECOND):
            raise ValueError("escalate_after_seconds must be less than timeout_seconds (7 days)")
        people = {*(self.approvers or ()), *(self.escalate_to or ())}
        if len({person.casefold() for person in people}) < len(people):
            raise ValueError("names one person twice, in different letter case")
        return self

    def check_people(self) -> None:
        for name in self.PEOPLE:
            if getattr(self, name) == []:
                raise ValueError(f"{name}: names nobody")
        people = {*(self.approvers or [""]), *(self.escalate_to or ())}
        if self.quorum > len(people):
            raise ValueError(f"quorum: is {self.quorum}, and only {len(people)} may answer")

    def check_entries(self, before: Json) -> None:
        for name in (*self.PEOPLE, "show"):
            mistakes = _MISTYPED_FIELDS if name == "show" else _MISTYPED_PEOPLE
            for number, entry in enumerate(getattr(self, name) or (), 1):
                found = next((why for fits, why in mistakes if fits(entry)), None)
                if found and entry not in (before.get(name) or ()):
                    raise ValueError(f"{name}: entry {number} {found}")

    def effect(self, rule: StoredRule, case: Case) -> Effect | None:
        return Effect() if rule.key in case.guards else None

    def shadow_effect(self, rule: StoredRule, case: Case) -> Effect:
        return Effect(verdict="ask" if self.approvers is None else "wait")

    def why_passed_over(self, case: Case) -> str:
        return "an enforced rule keeps the step from running"


class AutoRetry(RuleType):
    NAME = "auto_retry"
    READS = (FAILED,)
    ACTIONS: ClassVar[Actions] = {"retry": "retry"}

    max_attempts: PositiveInt = 3
    backoff_ms: Milliseconds = 1000
    backoff_multiplier: Annotated[float, Field(gt=0, le=1e6)] = 2
    max_backoff_ms: Milliseconds = 60_000
    jitter: Annotated[float, Field(ge=0, le=1)] = 0
    repeat_writes: bool = False

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        # A library that retries by itself may make as many requests again in the next attempt.
        tries = (case.error and case.error.tries) or 1
        if case.attempt + tries - 1 > self.max_attempts:
            return Effect(exhausted=True, why=f"has used its {self.max_attempts} attempts")
        try:
            backoff = self.backoff_ms * math.pow(self.backoff_multiplier, case.attempt - 1)
        except OverflowError:
            backoff = math.inf if self.backoff_ms else 0
        delay = _retry_delay(case, min(backoff, self.max_backoff_ms), self.jitter)
        params = {"repeat_writes": True} if self.repeat_writes else None
        why = f"retries in {delay} ms ({case.attempt} of {self.max_attempts})"
        return Effect(verdict="retry", params=params, delay_ms=delay, why=why)


def _retry_delay(case: Case, backoff_ms: float, jitter: float) -> int:
    asked_for = (case.error and case.error.retry_after_ms) or 0
    delay = max(round(backoff_ms), math.ceil(asked_for))
    if jitter:
        share = int(derive("jitter", case.event_id)[:8], 16) / 2**32
        delay += math.floor(share * min(jitter * delay, _MOST_JITTER_MS))
    return delay


class ProtectDependency(RuleType):
    """Its answers to failures. When a start may go on is for the tenant's gate to say."""

    NAME = "protect_dependency"
    READS = (STARTED, COMPLETED, FAILED)
    ACTIONS: ClassVar[Actions] = {"protect": "retry"}
    TAKES_NO = ("data_pattern", "error_pattern")  # it must see a call's start and its ending
    TURNS_OFF = False
    KEEPS_STATE = True

    max_wait_seconds: Seconds = 6 * 3600

    def needs_state(self, case: Case) -> bool:
        return case.kind == FAILED or (case.kind == STARTED and case.health is not None)

    def effect(self, rule: StoredRule, case: Case) -> Effect | None:
        if case.error is None or not case.plugin or not is_the_vendors(case):
            return None
        if case.error.permanent or case.may_have_written:
            return None
        if case.in_outage:
            backoff, why = _PROTECTED_BACKOFFS_MS[0], f"{case.plugin} is down"
        elif case.error.code == "429":
            backoff, why = SECOND * min(2 ** min(case.attempt - 1, 5), 30), "it was too fast"
        elif (retry := max(case.attempt - case.excused, 1)) <= len(_PROTECTED_BACKOFFS_MS):
            backoff = _PROTECTED_BACKOFFS_MS[retry - 1]
            why = f"{retry} of {len(_PROTECTED_BACKOFFS_MS)}"
        else:
            return Effect(exhausted=True, why=f"has used its {len(_PROTECTED_BACKOFFS_MS)} retries")
        delay = _retry_delay(case, backoff, LEARNED_JITTER)
        if case.waited_ms + delay >= self.max_wait_seconds * SECOND:
            why = f"gives up, since it waits for {self.max_wait_seconds:g} s at most"
            return Effect(verdict="stop", exhausted=True, why=why)
        kind = (
            "down" if case.in_outage else "throttled" if case.error.code == "429" else "scattered"
        )
        why = f"retries in {delay} ms ({why})"
        return Effect(verdict="retry", params={"protection": kind}, delay_ms=delay, why=why)

    def shadow_effect(self, rule: StoredRule, case: Case) -> Effect | None:
        return Effect() if case.kind == STARTED and case.plugin else self.effect(rule, case)

    def why_passed_over(self, case: Case) -> str:
        if not case.plugin:
            return "the step names no plugin"
        if case.error is None:
            return "it holds a start only while the dependency is in trouble"
        if is_the_vendors(case):
            return "the step is not safe to repeat"
        return "the error is neither a 429 nor the vendor's"


def is_the_vendors(case: Case) -> bool:
    """Whether the failure is of a kind that protection answers."""
    return case.error is not None and outcome_of(case.error) in ("failed", "throttled")


class ConditionalSkip(RuleType):
    NAME = "conditional_skip"
    READS = (STARTED,)
    ACTIONS = _ENDING_ACTIONS

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        return Effect(verdict=self.ACTIONS[rule.action], why=_WHAT_IT_DOES[rule.action])


class DataFallback(RuleType):
    NAME = "data_fallback"
    READS = (STARTED, COMPLETED)
    ACTIONS: ClassVar[Actions] = {"fallback": "fallback"}

    default: Any = None
    fallback_steps: Annotated[list[Json], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _has_a_fallback(self) -> Self:
        if "default" not in self.model_fields_set and self.fallback_steps is None:
            raise ValueError("needs default or fallback_steps")
        return self

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        params = self.model_dump(include={"default", "fallback_steps"}, exclude_unset=True)
        to = "other steps" if self.fallback_steps else "a default"
        return Effect(verdict="fallback", params=params, why=f"falls back to {to}")


class UseFallbackPlugin(RuleType):
    NAME = "use_fallback_plugin"
    READS = (FAILED,)
    ACTIONS: ClassVar[Actions] = {"fallback": "fallback"}

    plugin: Id
    action: Id | None = None
    repeat_writes: bool = False

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        params = self.model_dump(
            include={"plugin", "action", "repeat_writes"}, exclude_defaults=True
        )
        return Effect(verdict="fallback", params=params, why=f"falls back to {self.plugin}")


class RateLimitPause(RuleType):
    NAME = "rate_limit_pause"
    READS = (STARTED,)
    ACTIONS: ClassVar[Actions] = {"delay": None}
    TURNS_OFF = False

    delay_ms: Milliseconds

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        delay = round(self.delay_ms)
        return Effect(delay_ms=delay, why=f"pauses for {delay} ms")


class ParallelLimit(RuleType):
    NAME = "parallel_limit"
    READS = (STARTED,)
    ACTIONS: ClassVar[Actions] = {"limit": None}
    TURNS_OFF = False
    KEEPS_STATE = GOVERNS = True

    max_parallel: PositiveInt
    lease_seconds: Seconds = 3600

    def lease_end(self, begins: int) -> int:
        return begins + round(self.lease_seconds * SECOND) + 1

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        return Effect(limits=True)


class RateLimit(RuleType):
    NAME = "rate_limit"
    READS = (STARTED,)
    ACTIONS: ClassVar[Actions] = {"throttle": None}
    TURNS_OFF = False
    KEEPS_STATE = GOVERNS = True

    calls: Annotated[float, Field(ge=0.001, le=1e9)]
    per_seconds: Seconds
    burst: Annotated[int, Field(ge=1, le=10**9)] = 1

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        if not 0.01 <= self.interval_ms <= 366 * DAY:
            raise ValueError("needs between one call a year and 100,000 a second")
        return self

    @property
    def interval_ms(self) -> float:
        return self.per_seconds * SECOND / self.calls

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        return Effect(spaces=True)


class CachedOutput(Record):
    rule_id: str
    key: str
    output: Any
    stored_at: int
    since: str = ""  # the id of the `Emptying` that was under way


class Emptying(Record):
    """A large cache is emptied in pages. Meanwhile only what was stored since counts."""

    id: str
    start: str = ""  # the key at which the next page begins


EMPTYING = Table("cache_emptying", Emptying)  # by rule id
CACHED_OUTPUTS = Table("cached_output", CachedOutput)  # grouped by rule id
SHADOW_PREFIX = "shadow:"  # starts the keys of a rule in shadow, which stores no output


class CacheResult(RuleType):
    NAME = "cache_result"
    READS = (STARTED,)
    ACTIONS: ClassVar[Actions] = {"cache": "use_cached"}
    KEEPS_STATE = True

    ttl_seconds: Seconds = 300
    cache_key_fields: list[Id] | None = None
    invalidate_on: list[Id] | None = None

    def key(self, view: View, rule: StoredRule, case: Case) -> str | None:
        """None if a key field is missing."""
        inputs = {} if case.data is None else case.data
        if self.cache_key_fields is not None:
            inputs = {field: look_up(case.data, field) for field in self.cache_key_fields}
            if any(value is ABSENT for value in inputs.values()):
                return None
        parts = [case.name, inputs, *([case.variant] if case.variant else ())]
        # Each user has a cache of their own, which a change of a shared rule cannot reach to empty.
        return keyed_hash(view, parts if rule.scope == "user" else [rule.saved, parts])

    def effect(self, rule: StoredRule, case: Case) -> Effect | None:
        cached = self._fresh(rule, case, "")
        if cached is None:
            return None
        why = f"has this step's output from {(case.time - cached.stored_at) // SECOND} s ago"
        return Effect(verdict="use_cached", params={"output": cached.output}, why=why)

    def shadow_effect(self, rule: StoredRule, case: Case) -> Effect:
        return Effect(verdict="use_cached" if self._fresh(rule, case, SHADOW_PREFIX) else None)

    def _fresh(self, rule: StoredRule, case: Case, prefix: str) -> CachedOutput | None:
        if case.view is None or (key := self.key(case.view, rule, case)) is None:
            return None
        cached = case.view.get(CACHED_OUTPUTS, prefix + key, rule.key)
        if cached and 0 <= case.time - cached.stored_at < self.ttl_seconds * SECOND:
            emptying = case.view.get(EMPTYING, rule.key)
            return cached if emptying is None or emptying.id == cached.since else None
        return None


class AlertOnCondition(RuleType):
    NAME = "alert_on_condition"
    READS = (STARTED, COMPLETED)
    ACTIONS: ClassVar[Actions] = {"alert": None}
    SETTLES = False

    message: Text | None = None
    severity: Text = "medium"

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        message = self.message or f"Rule {title(rule)} matched at {case.name}."
        return Effect(notice=Notice(kind="alert", message=message, severity=self.severity))


class EscalateOnFailure(RuleType):
    NAME = "escalate_on_failure"
    READS = (FAILED,)
    ACTIONS: ClassVar[Actions] = {"escalate": None}
    SETTLES = False
    KEEPS_STATE = True

    after: PositiveInt = 3
    message: Text | None = None
    severity: Text = "high"

    def effect(self, rule: StoredRule, case: Case) -> Effect:
        if (streak_of(case.view, rule.key) if case.view else 0) + 1 != self.after:
            return Effect(counts=True)
        message = self.message or f"{case.name} failed, which makes {self.after} in a row."
        notice = Notice(kind="escalation", message=message, severity=self.severity)
        return Effect(counts=True, notice=notice)


class NotifyOnCompletion(RuleType):
    NAME = "notify_on_completion"
    READS = (COMPLETED, UowCompleted.TYPE)
    ACTIONS: ClassVar[Actions] = {"notify": None}
    SETTLES = False

    message: Text | None = None
    severity: Text | None = None

    def effect(self, rule: StoredRule, case: Case) -> Effect | None:
        if ("step_pattern" in rule.trigger) != (case.kind == COMPLETED):
            return None
        message = self.message or f"{case.name} completed."
        return Effect(notice=Notice(kind="completion", message=message, severity=self.severity))

    def why_passed_over(self, case: Case) -> str:
        return "with no step_pattern, it notifies only when a run completes"


_ALL: tuple[type[RuleType], ...] = (
    SkipOnEmpty,
    ConditionalSkip,
    DataFallback,
    AlertOnCondition,
    AutoRetry,
    UseFallbackPlugin,
    EscalateOnFailure,
    CacheResult,
    RateLimitPause,
    RateLimit,
    ParallelLimit,
    ProtectDependency,
    RequireApproval,
    AutoApproval,
    NotifyOnCompletion,
)
RULE_TYPES = {kind.NAME: kind for kind in _ALL}
