"""Plays past events twice, with and without a change of rules, and compares the answers."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from habitus.engine.simulator import Simulator
from habitus.memory.rules.commands import first_among
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import Refusal
from habitus.schemas.outputs import DecisionRequest, RuleChanged, RuleCommand
from habitus.schemas.policy import Policy
from habitus.schemas.rules import (
    InsightApplied,
    RuleDeleted,
    RuleEdited,
    RuleRestored,
    RuleSaved,
    ShadowModeSet,
)
from habitus.schemas.steps import StepEvent

_RULE_CHANGES = (RuleSaved, RuleEdited, RuleRestored, RuleDeleted, InsightApplied)
_Key = tuple[str, str, str]  # tenant, user and event id


class Backtest:
    """Both sides are simulators, so nothing outside this object changes.

    `change` is checked rules, saved for `user_id` or else for every user. One in shadow is
    tried as active, and an inactive one tests turning that rule off. `standing` is each user's
    present rules: if given, both sides start from them, and past edits of rules are left out.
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
        self._change = {rule["id"]: _switched_on(rule) for rule in change}
        self._user_id, self._standing, self._listed = user_id, standing, listed
        self._without, self._with = Simulator(policy), Simulator(policy)
        self._users: set[tuple[str, str]] = set()
        self._counts: Counter[str] = Counter()
        self._shifts: Counter[tuple[str, str]] = Counter()
        self._differences: list[Json] = []
        self._approved: dict[_Key, Json] = {}  # by a rule now, where a person was asked
        self._rejected: list[Json] = []
        self._disabled: list[Json] = []

    def play(self, event: Event) -> None:
        replaced = self._standing is not None and isinstance(event, _RULE_CHANGES)
        # Shadow mode would hide the very difference that is being looked for.
        if replaced or isinstance(event, ShadowModeSet):
            return
        if isinstance(event, StepEvent) and event.client_verdict is not None:
            event = replace(event, client_verdict=None)  # it would stand on both sides
        self._counts["events"] += 1
        self._meet_user(event)
        before = _apply(self._without, event)
        after = [] if self._would_undo_the_change(event) else _apply(self._with, event)
        self._compare_first_commands(event, before, after)
        self._follow(before, after)

    def report(self) -> Json:
        counts = self._counts
        return {
            "events": counts["events"],
            "step_events": counts["steps"],
            "answers_changed": self._shifts.total(),
            "changes": [
                {"before": before, "after": after, "count": count}
                for (before, after), count in self._shifts.most_common()
            ],
            "questions_before": counts["asked before"],
            "questions_after": counts["asked after"],
            "questions_spared": counts["asked before"] - counts["asked after"],
            "approved_but_rejected": counts["reject"],
            "approved_and_approved": counts["approve"],
            "rules_auto_disabled": self._disabled[: self._listed],
            "rejected_steps": self._rejected,
            "differences": self._differences,
        }

    def _is_tested(self, user_id: str) -> bool:
        return self._user_id in (None, user_id)

    def _meet_user(self, event: Event) -> None:
        if not event.user_id or (event.tenant, event.user_id) in self._users:
            return
        self._users.add((event.tenant, event.user_id))
        standing = (self._standing or {}).get(event.user_id, [])
        change = self._change.values() if self._is_tested(event.user_id) else ()
        _save(self._without, event, standing)
        _save(self._with, event, [*standing, *change])

    def _would_undo_the_change(self, event: Event) -> bool:
        if isinstance(event, RuleSaved):
            rule_id = str(event.rule.get("id"))
        else:
            rule_id = getattr(event, "rule_id", "")
        return rule_id in self._change and self._is_tested(event.user_id)

    def _compare_first_commands(self, event: Event, before: list[Json], after: list[Json]) -> None:
        old, new = first_among(before, event), first_among(after, event)
        if not isinstance(event, StepEvent) or old is None or new is None:
            return
        self._counts["steps"] += 1
        if _substance(old) == _substance(new):
            return
        difference = {
            "event_id": event.id,
            "user_id": event.user_id,
            "uow_id": event.uow_id,
            "step_name": event.step.name,
            "time": old["time"],
            "before": _summary(old),
            "after": _summary(new),
        }
        self._shifts[old["verdict"], new["verdict"]] += 1
        if len(self._differences) < self._listed:
            self._differences.append(difference)
        if (old["verdict"], new["verdict"]) == ("ask", "approve"):
            self._approved[event.tenant, event.user_id, event.id] = difference

    def _follow(self, before: list[Json], after: list[Json]) -> None:
        for output in before:
            self._counts["asked before"] += output["type"] == DecisionRequest.TYPE
            if output["type"] == RuleCommand.TYPE and output["verdict"] in ("approve", "reject"):
                self._note_answer(output)
        for output in after:
            self._counts["asked after"] += output["type"] == DecisionRequest.TYPE
            disabled = output["type"] == RuleChanged.TYPE and output["change"] == "disabled"
            if disabled and output["rule"]["id"] in self._change:
                who = {"user_id": output["user_id"], "time": output["time"]}
                self._disabled.append({"rule_id": output["rule"]["id"], **who})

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


def _save(simulator: Simulator, first: Event, rules: Iterable[Json]) -> None:
    envelope: Json = {"tenant": first.tenant, "user_id": first.user_id, "time": first.time}
    for number, rule in enumerate(rules):
        _apply(simulator, RuleSaved(id=f"backtest/{number}", rule=rule, **envelope))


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
    return {name: command[name] for name in ("verdict", "rule_id", "delay_ms")}
