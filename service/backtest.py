"""Plays past events twice, with and without a change of rules, and compares the answers."""

from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from habitus.engine.simulator import Simulator
from habitus.memory.rules.commands import first_among
from habitus.memory.rules.records import TENANT, rule_key_in
from habitus.memory.rules.transfer import key_of_written
from habitus.memory.rules.types import ParallelLimit, ProtectDependency, RateLimit
from habitus.schemas.dependencies import DependencyChanged
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import Refusal
from habitus.schemas.outputs import DecisionRequest, RuleChanged, RuleCommand
from habitus.schemas.policy import Policy
from habitus.schemas.rules import (
    ADMIN,
    InsightApplied,
    RuleDeleted,
    RuleEdited,
    RuleEvent,
    RuleRestored,
    RuleSaved,
    ShadowModeSet,
    is_shared,
)
from habitus.schemas.steps import StepEvent
from habitus.schemas.times import format_time

_RULE_CHANGES = (RuleSaved, RuleEdited, RuleRestored, RuleDeleted, InsightApplied)
_Key = tuple[str, str, str]  # tenant, user and event id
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
        self._without, self._with = Simulator(policy), Simulator(policy)
        self._met: set[tuple[str, str]] = set()
        self._affected: set[tuple[str, str]] = set()
        self._counts: Counter[str] = Counter()
        self._shifts: Counter[tuple[str, str]] = Counter()
        self._held: Counter[str] = Counter()
        self._longest_delay_ms = 0
        self._differences: list[Json] = []
        self._approved: dict[_Key, Json] = {}  # by a rule now, where a person was asked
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
        self._counts["events"] += 1
        for owner in (TENANT, event.user_id):
            self._meet(owner, event)
        before = _apply(self._without, event)
        after = [] if self._would_undo_the_change(event) else _apply(self._with, event)
        if isinstance(event, StepEvent):
            self._compare_answers(event, before, after)
        self._follow(before, after)

    def report(self) -> Json:
        counts = self._counts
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
            "questions_before": counts["asked before"],
            "questions_after": counts["asked after"],
            "questions_spared": counts["asked before"] - counts["asked after"],
            "approved_but_rejected": counts["reject"],
            "approved_and_approved": counts["approve"],
            "rules_auto_disabled": self._disabled[: self._listed],
            "rejected_steps": self._rejected,
            "differences": self._differences,
            "caveats": self._caveats,
        }

    def _change_for(self, owner: str) -> Mapping[str, Json]:
        common = {} if owner == TENANT else self._change.get(_EVERY_USER, {})
        return ChainMap(self._change.get(owner, {}), common)

    def _meet(self, owner: str, event: Event) -> None:
        if (event.tenant, owner) not in self._met:
            self._met.add((event.tenant, owner))
            standing = (self._standing or {}).get(owner, [])
            _save(self._without, owner, event, standing)
            _save(self._with, owner, event, [*standing, *self._change_for(owner).values()])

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
        if held_by := new.get("held_by"):
            self._held[held_by] += 1
        if len(self._differences) < self._listed:
            self._differences.append(difference)
        # An approval step waits for a limit or a dependency only once it has been approved.
        is_approved = new["verdict"] == "approve" or (
            new["verdict"] == "wait" and event.step.is_approval
        )
        if old["verdict"] == "ask" and is_approved:
            self._approved[event.tenant, event.user_id, event.id] = difference

    def _follow(self, before: list[Json], after: list[Json]) -> None:
        for output in before:
            self._counts["asked before"] += output["type"] == DecisionRequest.TYPE
            if output["type"] == RuleCommand.TYPE and output["verdict"] in ("approve", "reject"):
                self._note_answer(output)
        for output in after:
            self._counts["asked after"] += output["type"] == DecisionRequest.TYPE
            disabled = output["type"] == RuleChanged.TYPE and output["change"] == "disabled"
            if disabled and key_of_written(output["rule"]) in self._change_for(output["user_id"]):
                who = {"user_id": output["user_id"], "time": output["time"]}
                self._disabled.append({"rule_id": output["rule"]["id"], **who})
        as_it_was = _dependency_changes(before)
        self._states += [one for one in _dependency_changes(after) if one not in as_it_was]

    def _note_answer(self, command: Json) -> None:
        step = self._approved.pop(
            (command["tenant"], command["user_id"], command["event_id"]), None
        )
        if step is not None:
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


def _save(simulator: Simulator, owner: str, first: Event, rules: Iterable[Json]) -> None:
    envelope: Json = {"tenant": first.tenant, "user_id": owner or ADMIN, "time": first.time}
    for number, rule in enumerate(rules):
        _apply(simulator, RuleSaved(id=f"backtest/{owner}/{number}", rule=rule, **envelope))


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


def _apply(simulator: Simulator, event: Event) -> list[Json]:
    """An answer to a question that one side never asked is refused there, and that is no fault."""
    with suppress(Refusal):
        return simulator.apply(event)
    return []


def _substance(command: Json) -> tuple[str, int, Json | None]:
    fallback = command["params"] if command["verdict"] == "fallback" else None
    return command["verdict"], command["delay_ms"], fallback


def _summary(command: Json) -> Json:
    """Without `params`, which may hold a cached output."""
    names = ("verdict", "rule_id", "delay_ms", "rule_scope", "held_by")
    return {name: command[name] for name in names if name in command}
