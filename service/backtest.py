"""Plays past events twice, with and without a change of rules, and compares the answers."""

from collections import ChainMap, Counter
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from habitus.memory.rules.commands import first_among
from habitus.memory.rules.records import TENANT, rule_key_in
from habitus.memory.rules.transfer import key_of_written
from habitus.memory.rules.types import (
    MOST_PEOPLE,
    ParallelLimit,
    ProtectDependency,
    RateLimit,
    RequireApproval,
)
from habitus.schemas.dependencies import DependencyChanged
from habitus.schemas.envelope import Event, Json
from habitus.schemas.outputs import RuleChanged, RuleCommand
from habitus.schemas.policy import Policy
from habitus.schemas.rules import (
    InsightApplied,
    RuleDeleted,
    RuleEdited,
    RuleEvent,
    RuleRestored,
    RuleSaved,
    ShadowModeSet,
    is_shared,
)
from habitus.schemas.steps import Choice, StepAbandoned, StepEvent, UowCompleted
from habitus.schemas.times import format_time
from habitus.service import backtest_guards
from habitus.service.backtest_guards import Guard, Span
from habitus.service.backtest_side import Asked, Side, StepKey, step_of

_RULE_CHANGES = (RuleSaved, RuleEdited, RuleRestored, RuleDeleted, InsightApplied)
_EVERY_USER = None

_CAVEATS = {
    ParallelLimit.NAME: (
        "A step that a limit would have held did run, and leaves the line when it ended. "
        "So how long it would have waited is not known, and more steps may have been held."
    ),
    RateLimit.NAME: (
        "Starts are spaced from when they did come. "
        "A delay would also have put off the later steps of its run."
    ),
    ProtectDependency.NAME: (
        "The calls ended as they did with no protection. Whether a retry would have succeeded "
        "is not known, nor how the dependency would have fared with fewer calls."
    ),
}
_AS_IF_APPROVED = (
    "Where the record has no answer, a guard's first approvers are taken to have agreed at once. "
    "A rejection or a wait would have changed the rest of the run."
)
_UNDER_A_DAY = "The events span less than a day. They count as one day's, and are not scaled up."
_ONE_USER = (
    "Only this user's events were played, so the others take no part of a shared limit or rate, "
    "and say nothing of a dependency."
)


class Backtest:
    """Both sides are simulators, so nothing outside this object changes.

    `change` is checked rules. A shared one is saved for its scope. Any other is saved for the
    `user_id` in it, or else for `user_id`, or else for every user. One in shadow is tried as
    active, and an inactive one tests turning that rule off. `standing` is each owner's present
    rules: if given, both sides start from them, and past edits of rules are left out.
    """

    def __init__(
        self,
        change: list[Json],
        policy: Policy,
        *,
        user_id: str | None = None,
        standing: Mapping[str, list[Json]] | None = None,
        listed: int = 100,
    ) -> None:
        self._change: dict[str | None, dict[str, Json]] = {}  # by owner and key
        for rule in change:
            owner = TENANT if is_shared(rule) else rule.get("user_id", user_id)
            self._change.setdefault(owner, {})[key_of_written(rule)] = _switched_on(rule)
        self._standing, self._listed = standing, listed
        self._caveats = _caveats(change, (standing or {}).get(TENANT, []), user_id)
        self._without, self._with = Side(policy), Side(policy)
        self._span = Span()
        self._asked_anyway: set[StepKey] = set()  # for approval, without the change
        self._met: set[tuple[str, str]] = set()
        self._affected: set[tuple[str, str]] = set()
        self._counts: Counter[str] = Counter()
        self._shifts: Counter[tuple[str, str]] = Counter()
        self._held: Counter[str] = Counter()
        self._longest_delay_ms = 0
        self._differences: list[Json] = []
        self._approved: dict[StepKey, Json] = {}  # by a rule now, where a person was asked
        self._rejected: list[Json] = []
        self._disabled: list[Json] = []
        self._states: list[Json] = []

    def play(self, event: Event) -> None:
        replaced = self._standing is not None and isinstance(event, _RULE_CHANGES)
        # Shadow mode would hide the very difference that is being looked for.
        if replaced or isinstance(event, ShadowModeSet):
            return
        if isinstance(event, StepEvent) and event.client_verdict is not None:
            event = replace(event, client_verdict=None)  # it would stand on both sides
        if isinstance(event, StepEvent | UowCompleted) and event.observed:
            event = replace(event, observed=False)  # as if its engine had asked
        self._counts["events"] += 1
        for owner in (TENANT, event.user_id):
            self._meet(owner, event)
        self._approve_what_went_on(event)
        before = self._without.apply(event)
        after = [] if self._would_undo_the_change(event) else self._with.apply(event)
        if isinstance(event, StepEvent):
            self._span.include(event.time)
            self._compare_answers(event, before, after)
        self._follow(before, after)
        self._answer_guards(before, after)

    def report(self) -> Json:
        """It ends the backtest: what a guard still holds is taken as approved."""
        for side in (self._without, self._with):
            for step in side.open_steps():
                side.answer(step)
        counts, guards = self._counts, self._guards()
        caveats = [_AS_IF_APPROVED, *[_UNDER_A_DAY] * (self._span.days < 1)] if guards else []
        return {
            "events": counts["events"],
            "step_events": counts["steps"],
            "answers_changed": self._shifts.total(),
            "users_affected": len(self._affected),
            "changes": [
                {"before": before, "after": after, "count": count}
                for (before, after), count in self._shifts.most_common()
            ],
            "starts_held": dict(self._held),
            "longest_delay_ms": self._longest_delay_ms,
            "dependency_changes": self._states[: self._listed],
            "questions_before": self._without.questions,
            "questions_after": self._with.questions,
            "questions_spared": self._without.questions - self._with.questions,
            "span": self._span.show(),
            "guards": guards,
            "retries_covered": counts["covered"],
            "approved_but_rejected": counts["reject"],
            "approved_and_approved": counts["approve"],
            "rules_auto_disabled": self._disabled[: self._listed],
            "rejected_steps": self._rejected,
            "differences": self._differences,
            "caveats": [*self._caveats, *caveats],
        }

    def _guards(self) -> list[Json]:
        tried = {
            _guard(rule["id"], rule.get("scope") or "user", rule.get("role_id"), owner): None
            for owner, rules in self._change.items()
            for rule in rules.values()
            if rule["rule_type"] == RequireApproval.NAME
        }
        return backtest_guards.report(
            tried,
            (self._without.asked, self._with.asked),
            guard_of=self._guard_of,
            asked_anyway=self._asked_anyway,
            span=self._span,
            listed=max(self._listed, MOST_PEOPLE),
        )

    def _guard_of(self, question: Asked) -> Guard:
        rule, owner = question.terms.rule, question.owner
        assert rule is not None
        is_common = rule.key in self._change.get(_EVERY_USER, {})
        is_common &= rule.key not in self._change.get(owner, {})
        return _guard(rule.id, rule.scope, rule.role_id, _EVERY_USER if is_common else owner)

    def _approve_what_went_on(self, event: Event) -> None:
        """The record has no answer to these questions, and shows that the run did not wait."""
        if isinstance(event, StepEvent | StepAbandoned | UowCompleted):
            step_id = None if isinstance(event, UowCompleted) else event.step.id
            for side in (self._without, self._with):
                for step in side.open_steps((event.tenant, event.user_id, event.uow_id), step_id):
                    side.answer(step)

    def _answer_guards(self, before: list[Json], after: list[Json]) -> None:
        """A step that asks on both sides waits for the record's answer. Any other has none."""
        for command in _commands(before):
            if command["params"].get("kind") == "approval":
                self._asked_anyway.add(step_of(command))
            elif step_of(command) in self._asked_anyway:
                choice: Choice = "reject" if command["verdict"] == "reject" else "approve"
                self._with.answer(step_of(command), choice)
        for command in _commands(after):
            if "request_id" in command["params"] and step_of(command) not in self._asked_anyway:
                self._with.answer(step_of(command))

    def _change_for(self, owner: str) -> Mapping[str, Json]:
        common = {} if owner == TENANT else self._change.get(_EVERY_USER, {})
        return ChainMap(self._change.get(owner, {}), common)

    def _meet(self, owner: str, event: Event) -> None:
        if (event.tenant, owner) not in self._met:
            self._met.add((event.tenant, owner))
            standing = (self._standing or {}).get(owner, [])
            self._without.save(owner, event, standing)
            self._with.save(owner, event, [*standing, *self._change_for(owner).values()])

    def _would_undo_the_change(self, event: Event) -> bool:
        if isinstance(event, RuleSaved):
            rule = event.rule
            scope: Any = str(rule["scope"]).strip().lower() if is_shared(rule) else None
            key = rule_key_in(scope, str(rule.get("role_id")), str(rule.get("id")))
        elif isinstance(event, RuleEvent):
            key = rule_key_in(event.scope, event.role_id, event.rule_id)
        else:
            return False
        return key in self._change_for(event.home[1])

    def _compare_answers(self, event: StepEvent, before: list[Json], after: list[Json]) -> None:
        old, new = _answer(before, event), _answer(after, event)
        if old is None or new is None:
            return
        self._counts["steps"] += 1
        self._counts["covered"] += "decided_by" in new["params"]
        if _substance(old) == _substance(new):
            return
        difference = {
            "event_id": event.id,
            "user_id": event.user_id,
            "uow_id": event.uow_id,
            "step_name": event.step.name,
            "time": format_time(event.time),
            "before": _summary(old),
            "after": _summary(new),
        }
        self._shifts[old["verdict"], new["verdict"]] += 1
        self._affected.add((event.tenant, event.user_id))
        if new["verdict"] in ("proceed", "approve"):
            self._longest_delay_ms = max(self._longest_delay_ms, new["delay_ms"])
        if (held_by := new.get("held_by")) and not _asks(new):
            self._held[held_by] += 1
        if len(self._differences) < self._listed:
            self._differences.append(difference)
        # An approval step waits for a limit or a dependency only once it has been approved.
        if _asks(old) and not _asks(new) and new["verdict"] in ("approve", "proceed", "wait"):
            self._approved[event.tenant, event.user_id, event.id] = difference

    def _follow(self, before: list[Json], after: list[Json]) -> None:
        for command in _commands(before):
            if command["verdict"] in ("approve", "reject"):
                self._note_answer(command)
        for output in after:
            disabled = output["type"] == RuleChanged.TYPE and output["change"] == "disabled"
            if disabled and key_of_written(output["rule"]) in self._change_for(output["user_id"]):
                who = {"user_id": output["user_id"], "time": output["time"]}
                self._disabled.append({"rule_id": output["rule"]["id"], **who})
        as_it_was = _dependency_changes(before)
        self._states += [one for one in _dependency_changes(after) if one not in as_it_was]

    def _note_answer(self, command: Json) -> None:
        if (step := self._approved.pop(step_of(command), None)) is not None:
            self._counts[command["verdict"]] += 1
            if command["verdict"] == "reject" and len(self._rejected) < self._listed:
                self._rejected.append(step)


def _switched_on(rule: Json) -> Json:
    return rule | {"status": "active"} if rule.get("status") == "shadow" else rule


def _caveats(change: list[Json], shared: list[Json], user_id: str | None) -> list[str]:
    """What the record cannot say of this change."""
    types = {rule["rule_type"] for rule in change}
    caveats = [caveat for name, caveat in _CAVEATS.items() if name in types]
    common = [r for r in (*change, *shared) if is_shared(r) and r["rule_type"] in _CAVEATS]
    return [*caveats, _ONE_USER] if user_id is not None and common else caveats


def _guard(rule_id: str, scope: str, role_id: str | None, owner: str | None) -> Guard:
    return Guard(rule_id, scope, role_id if scope == "role" else None, owner or None)


def _commands(outputs: list[Json]) -> list[Json]:
    return [output for output in outputs if output["type"] == RuleCommand.TYPE]


def _asks(answer: Json) -> bool:
    return answer["verdict"] == "ask" or answer.get("held_by") == "approval"


def _answer(outputs: list[Json], event: StepEvent) -> Json | None:
    """The event's first command. A start that the gate lets through at once did not wait."""
    first = first_among(outputs, event)
    if first is None or first["verdict"] != "wait":
        return first
    *_, last = (
        output
        for output in outputs
        if output["type"] == RuleCommand.TYPE
        and (output["user_id"], output["event_id"]) == (event.user_id, event.id)
    )
    if last["verdict"] != "wait" and last["delay_ms"] <= first["delay_ms"]:
        return last
    held_by = first["params"].get("held_by", "limit")
    if last["verdict"] != "wait" and held_by == "limit":
        return last | {"held_by": "rate"}  # it had its slot, and `first` names only the limit
    return first | {"held_by": held_by, "verdict": last["verdict"], "delay_ms": last["delay_ms"]}


def _dependency_changes(outputs: list[Json]) -> list[Json]:
    changes = (output for output in outputs if output["type"] == DependencyChanged.TYPE)
    return [{name: change[name] for name in ("plugin", "state", "time")} for change in changes]


def _substance(command: Json) -> tuple[str, int, Json | None, bool]:
    fallback = command["params"] if command["verdict"] == "fallback" else None
    return command["verdict"], command["delay_ms"], fallback, _asks(command)


def _summary(command: Json) -> Json:
    """Without `params`, which may hold a cached output."""
    names = ("verdict", "rule_id", "delay_ms", "rule_scope", "held_by")
    return {name: command[name] for name in names if name in command}
