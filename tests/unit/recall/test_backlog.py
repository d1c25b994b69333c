"""A flood of turns is indexed a page at a time, behind the events that wait."""

from itertools import pairwise

import orjson
import pytest

from habitus.agents.topology import new_core
from habitus.engine.in_memory import InMemoryStore
from habitus.engine.simulator import Simulator
from habitus.memory.kernel.messages import destinations
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import Lane
from habitus.schemas.decode import decode_event
from habitus.schemas.policy import Policy
from habitus.schemas.times import DAY
from tests.support import history

LANE = Lane("user", 0)
TURNS = [turn | {"user_id": f"u{n % 30}"} for n, turn in enumerate(history.turns(600))]


class OneLane:
    """Its messages wait, as they do in Kafka."""

    def __init__(self):
        self.source, self.waiting = InMemoryStore(), []
        self._core = new_core(State(self.source), Policy())

    def send(self, *events):
        for event in events:
            decoded = decode_event(orjson.dumps(event), self._core.policy, time=0)
            self.waiting += self._core.apply(LANE, decoded).messages
        self.source.store(self._core.state.take_changes())

    def deliver(self):
        message = self.waiting.pop(0)
        for lane in destinations(LANE, message, 1):
            self.waiting += self._core.deliver(lane, message).messages
        self.send()

    def count(self, kind):
        return sum(len(rows) for bucket, rows in self.source.buckets.items() if bucket[0] == kind)


@pytest.fixture
def lane():
    lane = OneLane()
    lane.send(*TURNS)
    return lane


def test_a_flood_is_indexed_in_pages_and_ends_in_the_simulators_state(lane):
    indexed = [0, lane.count("conversation_entry")]
    while lane.waiting:
        assert len(lane.waiting) == 1
        lane.deliver()
        indexed.append(lane.count("conversation_entry"))
    assert max(b - a for a, b in pairwise(indexed)) <= 100
    simulator = Simulator()
    assert not any(simulator.play(enumerate(map(orjson.dumps, TURNS), 1)))
    assert lane.source.buckets == simulator.rows()


def test_two_users_turns_of_one_id_send_messages_of_two():
    lane, ids = OneLane(), set()
    for user in ("ada", "bo"):
        lane.send(TURNS[0] | {"user_id": user})
        ids.add(lane.waiting[0].id)
        lane.deliver()
    assert len(ids) == 2 and not lane.waiting


def test_the_backlog_goes_on_after_its_message_was_lost(lane):
    lane.waiting.clear()
    lane.send({"id": "t", "type": "tick", "time": history.START + 9 * DAY})
    while lane.waiting:
        lane.deliver()
    lane.send(TURNS[0] | {"user_id": "newcomer"})
    while lane.waiting:
        lane.deliver()
    assert (lane.count("conversation_entry"), lane.count("index_backlog")) == (601, 0)


def test_an_erased_user_leaves_the_backlog_at_once(lane):
    assert "u7" in str(lane.source.buckets["index_backlog", "default", LANE.name, ""])
    lane.send({"id": "x", "type": "user-erased", "user_id": "u7", "time": history.START})
    assert "u7" not in str(lane.source.buckets)
