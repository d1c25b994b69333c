"""One side of a backtest: a simulator, with somebody to answer what the record never asked."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from habitus.engine.simulator import Simulator
from habitus.memory.rules.approvals import terms
from habitus.memory.rules.approvals.wording import why_undecided
from habitus.memory.rules.case import Case
from habitus.memory.rules.explain import NOT_FINAL
from habitus.memory.rules.index import Rule
from habitus.memory.rules.records import RULES, TENANT, rule_key_in
from habitus.memory.rules.transfer import key_of_written
from habitus.memory.rules.types import MOST_PEOPLE, RequireApproval
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive
from habitus.schemas.outputs import DecisionRequest, RuleCommand
from habitus.schemas.policy import Policy
from habitus.schemas.rules import ADMIN, RuleSaved
from habitus.schemas.steps import Choice, DecisionMade, StepStarted

StepKey = tuple[str, str, str]  # tenant, user and event id
_Run = tuple[str, str, str]  # tenant, user and UOW id


class Asked(NamedTuple):
    """A guard's question. `owner` is the guard's."""

    owner: str
    terms: terms.Terms
    step: StepKey
    time: int
    is_undecided: bool


class _Open(NamedTuple):
    step_id: str
    request_id: str
    approvers: list[str]
    time: int


def step_of(command: Json) -> StepKey:
    return command["tenant"], command["user_id"], command["event_id"]


class Side:
    def __init__(self, policy: Policy) -> None:
        self.asked: list[Asked] = []
        self.questions = 0  # of any kind
        self._simulator, self._time, self._answers = Simulator(policy), 0, 0
        self._params: dict[tuple[str, str], Json] = {}  # of guards as written, by owner and key
        self._waiting: dict[StepKey, StepStarted] = {}
        self._open: dict[_Run, dict[StepKey, _Open]] = {}

    def save(self, owner: str, first: Event, rules: Iterable[Json]) -> None:
        envelope: Json = {"tenant": first.tenant, "user_id": owner or ADMIN, "time": first.time}
        for number, rule in enumerate(rules):
            if rule["rule_type"] == RequireApproval.NAME:
                key, params = key_of_written(rule), rule["action"].get("params") or {}
                self._params[owner, key] = params
                rule = rule | {"action": rule["action"] | {"params": _answerable(key, params)}}
            self.apply(RuleSaved(id=f"backtest/{owner}/{number}", rule=rule, **envelope))

    def apply(self, event: Event) -> list[Json]:
        """An answer to a question that this side never asked is refused, and that is no fault."""
        self._time, outputs = event.time, []
        with suppress(Refusal):
            outputs = self._simulator.apply(event)
        requests = {o["request_id"]: o for o in outputs if o["type"] == DecisionRequest.TYPE}
        self.questions += len(requests)
        for command in (output for output in outputs if output["type"] == RuleCommand.TYPE):
            step = step_of(command)
            if isinstance(event, StepStarted) and command["event_id"] == event.id:
                self._waiting[step] = event
            if (start := self._waiting.get(step)) is not None:
                self._follow(start, command, requests.get(command["params"].get("request_id")))
        return outputs

    def open_steps(self, run: _Run | None = None, step_id: str | None = None) -> list[StepKey]:
        """Those that a guard's question holds."""
        runs = self._open.values() if run is None else [self._open.get(run, {})]
        return [key for one in runs for key, it in one.items() if step_id in (None, it.step_id)]

    def answer(self, step: StepKey, choice: Choice = "approve") -> None:
        """For each of its guards in turn, as the first approvers on that one's list."""
        if (start := self._waiting.get(step)) is None:
            return
        while (question := self._question(start)) is not None:
            for person in question.approvers:
                self._answers += 1
                self.apply(
                    DecisionMade(
                        id=f"backtest/answer/{self._answers}",
                        tenant=start.tenant,
                        user_id=start.user_id,
                        time=question.time,  # or it could be past the guard's deadline
                        request_id=question.request_id,
                        choice=choice,
                        decided_by=person,
                        remember=False,
                    )
                )
                if self._question(start) is not question:
                    break
            else:  # it was withdrawn, or a guard of the record itself is out of reach
                self._close(start)

    def _question(self, start: StepStarted) -> _Open | None:
        run = self._open.get((start.tenant, start.user_id, start.uow_id), {})
        return run.get((start.tenant, start.user_id, start.id))

    def _close(self, start: StepStarted) -> None:
        if self._question(start) is not None:
            run = start.tenant, start.user_id, start.uow_id
            del self._open[run][start.tenant, start.user_id, start.id]
            if not self._open[run]:
                del self._open[run]

    def _follow(self, start: StepStarted, command: Json, request: Json | None) -> None:
        self._close(start)
        if command["verdict"] not in NOT_FINAL:
            del self._waiting[step_of(command)]
        elif request is not None and request.get("rule_id") is not None:
            run = self._open.setdefault((start.tenant, start.user_id, start.uow_id), {})
            question = _Open(start.step.id, request["request_id"], request["approvers"], self._time)
            run[step_of(command)] = question
            self._note(start, command)

    def _note(self, start: StepStarted, command: Json) -> None:
        scope = command.get("rule_scope")
        owner = TENANT if scope else start.user_id
        key = rule_key_in(scope, start.role_id, command["rule_id"])
        stored = self._simulator.read(start.tenant, lambda it: it.view(owner).get(RULES, key))
        if stored is None or stored.rule_type != RequireApproval.NAME:
            return  # the record has done away with it since the step started
        guard = Rule(replace(stored, params=self._params.get((owner, key), stored.params)))
        demanded = terms.of_guard(guard, start.user_id, start.actor_id)
        is_undecided = why_undecided(stored.trigger, Case.of(start, 1)) is not None
        self.asked.append(Asked(owner, demanded, step_of(command), start.time, is_undecided))


def _answerable(key: str, params: Json) -> Json:
    """So that any question can be approved at once: the step did run, whoever could have agreed."""
    kept = {name: value for name, value in params.items() if not name.startswith("escalate_")}
    if (approvers := params.get("approvers")) is None:
        return kept | {"quorum": 1}
    quorum = min(RequireApproval.model_validate(params).quorum, MOST_PEOPLE)
    stand_ins = [derive("stand-in", key, str(number)) for number in range(quorum)]
    return kept | {"approvers": [*approvers[: MOST_PEOPLE - quorum], *stand_ins], "quorum": quorum}
