"""A batch asks the store a few times, whatever its size, and no answer depends on the cache."""

import gc

import orjson
import pytest

from benchmarks.speed.load import Load
from habitus.agents.topology import new_core
from habitus.engine.in_memory import InMemoryStore
from habitus.engine.simulator import Simulator
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import Lane
from habitus.memory.rules import index
from habitus.memory.rules.records import RULES
from habitus.schemas.decode import decode_event
from habitus.schemas.errors import HabitusError, Refusal
from habitus.schemas.policy import Policy
from tests.support.story import Events
from tests.support.workload import workload

LOAD = Load(users=8, roles=2)
USERS, ROLES = Lane("user", 0), Lane("role", 0)


class Counting(InMemoryStore):
    calls = 0

    def load(self, addresses):
        self.calls += 1
        return super().load(addresses)

    def scan(self, buckets):
        self.calls += 1
        return super().scan(buckets)


def play(events, stored, *, batch, capacity=100_000):
    """The outputs by id, and the source."""
    source, policy, outputs = Counting(), Policy(), {}
    source.buckets = {bucket: dict(rows) for bucket, rows in stored.items()}
    core = new_core(State(source, capacity), policy)
    for start in range(0, len(events), batch):
        some = [decode_event(orjson.dumps(e), policy, time=0) for e in events[start:][:batch]]
        core.prefetch(some, [("default", USERS)])
        caused = [core.apply(USERS, event) for event in some]
        envelopes = [envelope for effects in caused for envelope in effects.messages]
        core.prefetch_messages(envelopes)
        caused += [core.deliver(ROLES, envelope) for envelope in envelopes]
        outputs |= {o["id"]: orjson.dumps(o) for effects in caused for o in effects.outputs}
        source.store(core.state.take_changes())
    return outputs, source


def rows_after(events):
    simulator = Simulator()
    for event in events:
        assert simulator.send(event)[0]["type"] != "dead-letter"
    return simulator.rows()


@pytest.fixture(scope="module")
def rules():
    return rows_after(LOAD.setup())


@pytest.fixture(scope="module")
def traffic():
    return LOAD.traffic(600).events


def test_a_cold_batch_asks_the_store_only_a_few_times(rules, traffic):
    _, source = play(traffic, rules, batch=len(traffic))
    # A scan and a load for events, a load for messages, two clocks, two roles' rules.
    # Two more scans: for the users' rules, and for counts that those with no `Stats` may have.
    # One more load, for the page that each workflow is filling.
    assert source.calls == 10


def test_cached_outputs_and_slots_are_loaded_with_the_batch():
    saves, steps = Events(), Events()
    for user in (f"user{number}" for number in range(10)):
        for rule_type, action in (
            ("cache_result", {"type": "cache"}),
            ("parallel_limit", {"type": "limit", "params": {"max_parallel": 1}}),
        ):
            rule = {"rule_type": rule_type, "trigger_condition": {}, "action": action}
            saves.send("rule-saved", rule=rule, user_id=user)
        for number in range(3):
            steps.started("a", data={"n": number}, uow_id=f"u{number}", user_id=user)
    outputs, source = play(steps.events, rows_after(saves.events), batch=100)
    assert sum(b'"wait"' in output for output in outputs.values()) == 20
    assert source.calls == 6


@pytest.mark.parametrize("limit", [10, 1000])
def test_starts_at_the_gate_and_their_endings_are_not_loaded_one_by_one(limit):
    saved, steps, users = Events(), Events(), [f"user{number}" for number in range(60)]
    saved.rule("few", "parallel_limit", {}, "limit", {"max_parallel": limit}, scope="tenant")
    starts = [steps.started("a", uow_id="u", user_id=user).event for user in users]
    endings = [steps.completed("a", uow_id="u", user_id=user).event for user in users[:limit]]
    for before, batch in (([], starts), (starts, endings)):
        outputs, source = play(batch, rows_after(saved.events + before), batch=100)
        assert len(outputs) >= len(batch) and source.calls < 18


@pytest.mark.parametrize(("batch", "capacity"), [(1, 100_000), (7, 1), (40, 60)])
def test_neither_the_batch_nor_the_cache_changes_anything(rules, traffic, batch, capacity):
    wanted, whole = play(traffic, rules, batch=len(traffic))
    outputs, source = play(traffic, rules, batch=batch, capacity=capacity)
    assert outputs == wanted
    assert source.buckets == whole.buckets


def test_only_the_rules_that_fit_a_step_are_compiled(rules, traffic, monkeypatch):
    compiled, compile_rule = [], index.Rule
    monkeypatch.setattr(index, "Rule", lambda rule: compiled.append(rule.id) or compile_rule(rule))
    play(traffic, rules, batch=50)
    assert compiled.count("retry") == LOAD.users
    assert not [rule_id for rule_id in compiled if rule_id.startswith("other")]


def test_a_rule_that_cannot_be_read_costs_only_its_users_events(rules, traffic):
    source, policy = InMemoryStore(), Policy()
    events = [decode_event(orjson.dumps(event), policy, time=0) for event in traffic[:30]]
    unlucky = events[0]
    source.buckets = rules | {(RULES.kind, "default", unlucky.user_id, ""): {"r": b"{}"}}
    core = new_core(State(source), policy)
    core.prefetch(events)
    with pytest.raises(Refusal, match="ValidationError"):
        core.apply(USERS, unlucky)
    other = next(event for event in events if event.user_id != unlucky.user_id)
    assert core.apply(USERS, other).outputs[0]["event_id"] == other.id


def test_a_dropped_cache_is_freed_at_once(rules, traffic):
    gc.collect()
    gc.disable()
    try:
        before = indexes_alive()
        play(traffic[:30], rules, batch=30)
        assert indexes_alive() == before
    finally:
        gc.enable()


def indexes_alive():
    return sum(type(thing) is index.RuleIndex for thing in gc.get_objects())


def test_a_file_played_in_batches_gives_what_its_lines_give_one_by_one(monkeypatch):
    monkeypatch.setattr("habitus.engine.simulator._BATCH_BYTES", 3000)
    raws = [*map(orjson.dumps, workload(12, users=5))]
    raws[20:20] = [b"{garbled", b"", b"[also garbled", raws[0]]
    lines = [(number - (number == 22) * 2, raw) for number, raw in enumerate(raws)]
    del lines[21]  # so two bad events share a line, as in an array
    singly, batched = Simulator(), Simulator()
    wanted = [output for line, raw in lines for output in singly.feed(raw, line)]

    def cut_short():
        yield from lines
        raise HabitusError("the file is cut short")

    played = []
    with pytest.raises(HabitusError):
        for outputs in batched.play(cut_short()):
            played += outputs
    assert played == wanted and batched.rows() == singly.rows()
