"""One decision in process: rules in memory, an event already parsed, and no I/O."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import orjson

from benchmarks.speed import rulebook
from benchmarks.speed.check import BenchmarkError
from benchmarks.speed.load import Answer, Load, Traffic
from habitus.engine.simulator import Simulator
from habitus.memory.rules.case import Case, Decision
from habitus.memory.rules.commands import outright
from habitus.memory.rules.match import decide, matching
from habitus.schemas.decode import decode_event
from habitus.schemas.envelope import Json
from habitus.schemas.steps import StepEvent


class Decider(NamedTuple):
    prepare: Callable[[Json], Any]  # not timed
    decide: Callable[[Any], Any]
    answer: Callable[[Json, Any], Answer]  # not timed


def ours(rules: int) -> Decider:
    simulator = Simulator()
    for event in Load(users=1, rules=rules).setup():
        simulator.send(event)
    view = simulator.read("default", lambda reader: reader.view(rulebook.user_id(0)))

    def prepare(event: Json) -> Any:
        return decode_event(orjson.dumps(event), simulator.policy, time=0)

    def decide_one(event: StepEvent) -> tuple[Decision, Case]:
        case = Case.of(event, event.attempt or 1, view)
        return decide(matching(view, case), case), case

    def answer(event: Json, result: tuple[Decision, Case]) -> Answer:
        decision, case = result
        asks = case.needs_approval and decision.verdict is None
        return Answer("ask" if asks else outright(*result)[0], decision.rule_id, decision.delay_ms)

    return Decider(prepare, decide_one, answer)


def zen(rules: int) -> Decider:
    from benchmarks.speed import zen_table

    return Decider(
        zen_table.context,
        zen_table.decision(rulebook.rules(0, 0, rules)).evaluate,
        lambda event, response: zen_table.answer(event, response["result"]),
    )


def decision_cost(decider: Decider, traffic: Traffic) -> dict[str, float]:
    """Each step event is decided once for the check, and once for the time."""
    steps = [event for event in traffic.events if "step" in event]
    inputs, decide_one = [decider.prepare(event) for event in steps], decider.decide
    for event, given in zip(steps, inputs, strict=True):
        got, wanted = decider.answer(event, decide_one(given)), traffic.expected[event["id"]][0]
        if got != wanted:
            raise BenchmarkError(f"{event['id']} got {got}, and should get {wanted}")
    start = time.process_time()
    for given in inputs:
        decide_one(given)
    return {"cpu_us": (time.process_time() - start) / len(inputs) * 1e6}
