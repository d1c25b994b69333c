"""What a cached rule index costs, and what a rule that this release cannot compile does to it."""

import asyncio
import tracemalloc

import msgspec
import pytest

from habitus.engine.greenlets import run_suspendable, wait_for
from habitus.engine.in_memory import InMemoryStore
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import Lane, encode
from habitus.memory.rules.index import RuleIndex
from habitus.memory.rules.records import RULES, StoredRule

LANE = Lane("user", 0)
RETRY = StoredRule(id="r", rule_type="auto_retry", trigger={}, action="retry", saved=1)
STRANGE = msgspec.structs.replace(RETRY, id="s", rule_type="of_a_later_release", saved=2)


def bucket(user="ada"):
    return RULES.kind, "t", user, ""


def source_of(*rules, users=("ada",), kind=InMemoryStore):
    source = kind()
    source.buckets = {bucket(user): {rule.id: encode(rule) for rule in rules} for user in users}
    return source


def fitting(state):
    return [rule.id for rule in state.index(bucket(), RuleIndex).for_step("a", "a")]


@pytest.mark.parametrize("indexed", [False, True])
def test_a_rule_that_cannot_be_compiled_can_be_deleted_and_that_undone(indexed):
    state = State(source_of(RETRY, STRANGE))
    before = State(source_of(RETRY, STRANGE)).index(bucket(), RuleIndex).version.text
    if indexed:
        state.index(bucket(), RuleIndex)
    state.put((*bucket(), "s"), LANE, None)
    assert fitting(state) == ["r"]
    state.undo()
    assert state.index(bucket(), RuleIndex).version.text == before
    assert state.take_changes() == []


def test_a_rule_that_is_off_is_never_compiled():
    off = msgspec.structs.replace(STRANGE, status="inactive")
    rules = State(source_of(RETRY, off)).index(bucket(), RuleIndex)
    assert [rule.id for rule in rules.all_live()] == ["r"]
    assert rules.live("s") is None
    assert rules.about("rule:a:b") == []


def test_steps_that_never_repeat_their_ids_stay_within_the_bound():
    users = [f"user{number}" for number in range(40)]
    state = State(source_of(RETRY, users=users), capacity=1000)  # 2.5 MB
    tracemalloc.start()
    for user in users:
        for number in range(400):
            step = f"{user}/{number:0300}"
            state.index(bucket(user), RuleIndex).for_step(step, step)
        state.take_changes()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 4_500_000  # with the 1.7 MB of look-ups that all indexes share


def test_a_step_whose_id_names_one_call_gets_the_rules_for_its_name_and_for_its_id():
    patterns = ["pay", "pay:1*", "*2", "pay:12", "p?y:*", "*", "pay:13", "other", "*y"]
    rules = [
        msgspec.structs.replace(RETRY, id=pattern, trigger={"step_pattern": pattern}, saved=-number)
        for number, pattern in enumerate(patterns)
    ]
    index = State(source_of(*rules)).index(bucket(), RuleIndex)
    assert [rule.id for rule in index.for_step("pay", "pay:12")] == [*patterns[:6], "*y"]
    assert [rule.id for rule in index.for_step("pay", "pay:7")] == ["pay", "p?y:*", "*", "*y"]


async def test_two_lanes_that_load_a_group_at_once_get_the_same_one():
    class Slow(InMemoryStore):
        def scan(self, buckets):
            wait_for(asyncio.sleep(0))
            return super().scan(buckets)

    state = State(source_of(RETRY, kind=Slow))
    loads = (run_suspendable(lambda: state.index(bucket(), RuleIndex)) for _ in range(2))
    first, second = await asyncio.gather(*loads)
    assert first is second
