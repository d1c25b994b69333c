"""After a restore onto new topics, an event's old place in Kafka holds somebody else's."""

from types import SimpleNamespace

import orjson
import pytest

from habitus.engine.interfaces import Location
from habitus.schemas.errors import Refusal
from habitus.schemas.partitions import Position
from habitus.schemas.settings import Settings
from habitus.service import explain as explaining
from habitus.service.session import Session
from tests.support.story import Story


@pytest.fixture
def explain(monkeypatch):
    """Asks for ada's event `mine`, whose place holds a step with these fields."""

    async def ask(**fields):
        story, settings = Story(), Settings()
        started = story.started("pay", **{"id": "mine", **fields})
        place = Position(f"{settings.topic_prefix}step-started", 0, 0)
        value = orjson.dumps(started.event)
        record = SimpleNamespace(**place._asdict(), value=value, headers=[], timestamp=1)

        def giving(result):
            async def give(*_):
                return result

            return give

        async def read(tenant, query):
            return story.simulator.read(tenant, query)

        monkeypatch.setattr(explaining, "earlier_command", giving(started.command))
        store = SimpleNamespace(locate=giving([Location(place, 1)]), read=read)
        log = SimpleNamespace(name="Kafka", read_positions=giving({place: record}))
        session = Session(SimpleNamespace(settings=settings, store=store, log=log), "default")
        return await explaining.explain_event(session, "mine", "ada")

    return ask


async def test_the_event_itself_is_explained(explain):
    assert "proceed" in str(await explain())


@pytest.mark.parametrize("other", [{"tenant": "rival"}, {"user_id": "bo"}, {"id": "x"}], ids=str)
async def test_another_event_in_its_place_is_not_shown(explain, other):
    with pytest.raises(Refusal, match="no longer holds"):
        await explain(**other)
