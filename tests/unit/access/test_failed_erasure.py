"""An erasure that has not happened must leave the user's keys and trail as they are."""

from types import SimpleNamespace

import orjson
import pytest

from habitus.schemas.access import Principal
from habitus.schemas.errors import Unavailable
from habitus.schemas.settings import Settings
from habitus.service.erasure import erase
from habitus.service.session import Session


class Recording:
    def __init__(self):
        self.calls = {}

    async def query(self, name, *arguments):
        self.calls[name] = arguments
        return [(1,)]


@pytest.fixture
def database():
    return Recording()


@pytest.fixture
def session(database):
    async def write(event):
        raise Unavailable("Kafka: away")

    store, publisher = SimpleNamespace(database=database), SimpleNamespace(write=write)
    backend = SimpleNamespace(settings=Settings(), store=store, publisher=publisher)
    return Session(backend, "acme", Principal("key:a", tenant="acme"))


async def test_with_kafka_away_the_user_keeps_the_key_to_try_again_with(session, database):
    with pytest.raises(Unavailable):
        await erase(session, "zelda")
    assert list(database.calls) == ["record"]


async def test_a_published_erasure_may_yet_prove_bad_or_a_repeat(session, database):
    event = {"id": "erase-zelda", "type": "user-erased", "tenant": "acme", "user_id": "zelda"}
    await session.admit([orjson.dumps(event)])
    await session.settle_admitted(published=True)
    assert list(database.calls) == ["record", "settle"]
    assert "zelda" not in str(database.calls)
