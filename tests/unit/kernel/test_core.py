import orjson
import pytest

from habitus.agents.topology import TOPOLOGY, new_core
from habitus.engine.in_memory import InMemoryStore
from habitus.engine.simulator import Simulator
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import Lane, SourceError
from habitus.memory.rules.questions import QUESTIONS
from habitus.memory.rules.signals import StartAnswered
from habitus.memory.uows import UOWS
from habitus.schemas.decode import decode_event
from habitus.schemas.errors import Refusal
from habitus.schemas.policy import Policy
from habitus.schemas.times import DAY
from tests.support.story import Events, Story


def broken(ctx, subject):
    raise KeyError("a private value")


def decoded(caused):
    return decode_event(orjson.dumps(caused.event), Policy(), time=0)


def test_a_bug_costs_one_event_and_changes_nothing(monkeypatch):
    simulator, event = Simulator(), Events().empty().event
    with monkeypatch.context() as patch:
        patch.setitem(TOPOLOGY.handlers, StartAnswered, [broken])
        (letter,) = simulator.send(event)
    assert letter["reason"] == "internal_error"
    assert "KeyError in broken" in letter["detail"] and "private" not in letter["detail"]
    assert simulator.rows() == {}
    assert [output["type"] for output in simulator.send(event)] == [
        "rule-command",
        "decision-request",
    ]


def test_a_row_that_a_tick_cannot_handle_holds_up_no_other(monkeypatch):
    simulator, events = Simulator(), Events()
    simulator.send(events.empty().event)
    events.later(days=31)
    monkeypatch.setitem(TOPOLOGY.handlers, QUESTIONS, [broken])
    (letter,) = simulator.send(events.tick().event)
    assert letter["source"]["row"][0] == QUESTIONS.kind
    assert (
        simulator.read("default", lambda reader: reader.view("ada").get(UOWS, "u0").status)
        == "CANCELLED"
    )


def test_a_store_that_fails_is_not_the_events_fault():
    class Away(InMemoryStore):
        def load(self, addresses):
            if any(address[0] == UOWS.kind for address in addresses):
                raise SourceError("away")
            return {}

    with pytest.raises(SourceError):
        new_core(State(Away()), Policy()).apply(Lane("user", 0), decoded(Events().started("a")))


def test_the_size_of_a_page_changes_no_output():
    def timed_out(**policy):
        story = Story(**policy)
        for number in range(7):
            story.empty(user_id=f"user{number}")
        story.later(days=7)
        return story.tick()

    assert len(timed_out()) == 7
    assert timed_out(page_size=2) == timed_out()


def test_a_tick_touches_only_its_tenant():
    story = Story()
    asked = story.empty()
    story.later(days=8)
    assert story.send("tick", user_id=None, tenant="other") == []
    assert story.tick().released == {asked.id: "stop"}


def test_an_old_event_is_stamped_with_the_latest_tick():
    story = Story()
    story.tick()
    asked = story.empty(time="2001-01-01T00:00:00Z")
    story.later(days=6)
    assert story.tick() == []
    story.later(days=1)
    assert story.tick().released == {asked.id: "stop"}


@pytest.mark.parametrize("time", ["2001-01-01T00:00:00Z", "2099-01-01T00:00:00Z"])
def test_with_the_clock_on_the_brokers_time_stamps_and_only_workers_tick(time):
    state, events, lane, arrived = (
        State(InMemoryStore()),
        Events(),
        Lane("user", 0),
        1_800_000_000_000,
    )
    clocked = new_core(state, Policy())
    clocked.apply(lane, decoded(events.empty(time=time)), arrived=arrived)
    assert state.get((QUESTIONS.kind, "default", "ada", "", "e0")).due == arrived + 7 * DAY
    with pytest.raises(Refusal, match="only workers"):
        clocked.apply(lane, decoded(events.tick()), arrived=arrived)


def test_two_users_events_with_one_id_resume_under_ids_of_their_own():
    """The engine would drop the second message as a repeat, and leave that erasure half done."""
    core, events, ids = new_core(State(InMemoryStore()), Policy(page_size=1)), Events(), set()
    for user in ("ada", "ben"):
        core.apply(Lane("user", 0), decoded(events.started("a", user_id=user)))
        erased = decoded(events.send("user-erased", id="same", user_id=user))
        (message,) = core.apply(Lane("user", 0), erased).messages
        ids.add(message.id)
    assert len(ids) == 2
