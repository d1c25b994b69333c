"""The indexed matcher and the quick path of /v1/decide agree with a naive reading of the rules."""

import orjson
from hypothesis import given, settings

from habitus.engine.simulator import Simulator
from habitus.memory.rules.commands import decide_stateless
from habitus.schemas.decode import decode_event
from habitus.schemas.policy import Policy
from tests.support.naive_rules import answer_of, naive_answer, scenes


@settings(max_examples=60)
@given(scenes())
def test_three_ways_of_deciding_agree(scene):
    simulator, rules = Simulator(Policy(retry_learn_failures=100)), {}  # it learns no rules
    for event in scene:
        if event["type"] == "rule-saved":
            assert simulator.send(event)[0]["type"] == "rule-changed"
            rules.pop(event["rule"]["id"], None)
            rules[event["rule"]["id"]] = event["rule"]
            continue
        decoded = decode_event(orjson.dumps(event), simulator.policy, time=0)
        quick = simulator.read("default", lambda r, e=decoded: decide_stateless(r.view("ada"), e))
        command = simulator.send(event)[0]
        assert answer_of(command) == naive_answer(list(rules.values()), event)
        assert quick is None or quick[0] == command
