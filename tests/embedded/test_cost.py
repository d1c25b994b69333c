"""A step's or a request's cost does not grow with the file, by SQLite's count of instructions."""

import sqlite3

import orjson
import pytest

from habitus.engine.publishing import Outgoing
from habitus.service import decide, directory, events, explain, operations
from habitus.service.access import audit
from tests.support.story import Events


@pytest.fixture
def instructions(monkeypatch):
    """A list that gains an item for each ten of them."""
    counted, connect = [], sqlite3.connect

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: counted.append(None), 10)
        return connection

    monkeypatch.setattr(sqlite3, "connect", counting)
    return counted


def test_the_usual_work_reads_no_more_of_a_long_log_than_of_a_short_one(
    deployment, instructions, clock
):
    story = Events()

    async def grow(session, runs):
        first = len(story.events)
        for _ in range(runs):
            story.work("ada", "read")
        clock.now += 1
        await session.backend.publisher.send(
            [Outgoing.of(orjson.dumps(event)) for event in story.events[first:]]
        )
        changes = [audit.Entry("default", "rule-saved", user_id="ada")] * runs
        await audit.record(session.backend.store.database, session.who, changes)
        clock.now += 1

    async def costs(session):
        asked = story.approval("sign")
        raw, database = orjson.dumps(asked.event), session.backend.store.database
        waited = ("ada", asked.event["uow_id"], asked.id, 2, 0)
        works = {
            "a step": lambda: events.answer_step(session, raw),
            "its repeat": lambda: events.answer_step(session, raw),
            "an answer": lambda: session.write(story.answer(asked, "approve").event),
            "the release": lambda: decide.next_command(session, *waited),
            "explain": lambda: explain.explain_event(session, asked.id, "ada"),
            "lag": lambda: operations.lag(session.backend),
            "the users": lambda: directory.users(session),
            "the audit trail": lambda: audit.trail(database, ["default"], limit=10),
            "a user's trail": lambda: audit.trail(database, ["default"], user_id="ada", limit=10),
            "upkeep": session.backend.__aenter__,
        }
        found = {}
        for name, work in works.items():
            instructions.clear()
            assert await work() is not None
            found[name] = len(instructions)
        return found

    async def compare(session):
        await grow(session, 20)
        short = await costs(session)
        await grow(session, 1000)
        return short, await costs(session)

    short, long = deployment.connected(compare)
    assert {name: cost for name, cost in long.items() if cost > 2 * short[name] + 50} == {}
    assert short["a step"] > 0
