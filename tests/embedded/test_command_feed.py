"""Steps that wait for their next command share one listener, and leave the store alone."""

import asyncio

import orjson
import pytest

from habitus.schemas.errors import Refusal
from habitus.service import decide
from tests.support.story import Events

USERS = [f"u{number}" for number in range(60)]


def wait_for(session, start, seconds=20):
    about = start["user_id"], start["uow_id"], start["id"]
    return asyncio.ensure_future(decide.next_command(session, *about, 2, seconds))


@pytest.fixture
def story(deployment, monkeypatch):
    """Its `looks` are those of waiting steps at the store."""
    story, standing = Events(), decide._standing
    story.looks = []
    story.send("dependency-paused", plugin="crm")
    story.starts = [story.started("crm.get", user_id=user).event for user in USERS]
    deployment.apply(story.events)
    monkeypatch.setattr(decide, "_standing", lambda *a: story.looks.append(a) or standing(*a))
    return story


async def until_all_have_looked(story, times):
    for _ in range(500):
        if len(story.looks) >= times * len(USERS):
            return await asyncio.sleep(0.1)
        await asyncio.sleep(0.01)
    raise TimeoutError


def test_what_another_process_releases_is_brought_with_no_look_and_no_search(
    deployment, story, open_story, monkeypatch
):
    monkeypatch.setattr(decide, "_LOOKS_A_SECOND", 0.01)
    monkeypatch.setattr(decide, "_published", None)

    async def wait(session):
        waits = [wait_for(session, start) for start in story.starts]
        await until_all_have_looked(story, 2)  # before it listens, and once it does
        resumed = story.send("dependency-resumed", plugin="crm").event
        open_story(clock_enabled=False).play(resumed, refusable=False)
        commands = await asyncio.gather(*waits)
        assert await wait_for(session, story.starts[0]) == commands[0]
        return [orjson.loads(command)["event_id"] for command in commands]

    assert deployment.connected(wait) == [start["id"] for start in story.starts]
    assert len(story.looks) == 2 * len(USERS)


def test_a_command_that_the_feed_still_has_is_not_shown_after_an_erasure(deployment, story):
    async def wait(session):
        waits = [wait_for(session, start) for start in story.starts]
        await until_all_have_looked(story, 2)
        await session.write(story.send("dependency-resumed", plugin="crm").event)
        assert all(await asyncio.gather(*waits))
        await session.write(story.send("user-erased", user_id=USERS[0]).event)
        return [await wait_for(session, start, 0.01) is None for start in story.starts[:2]]

    assert deployment.connected(wait) == [True, False]


def test_a_step_stops_waiting_when_its_run_ends(deployment, story):
    start = story.starts[0]

    async def wait(session):
        waiting = wait_for(session, start)
        await asyncio.sleep(0.1)
        await session.write(story.end(start["uow_id"], user_id=start["user_id"]).event)
        await waiting

    with pytest.raises(Refusal, match="has ended"):
        deployment.connected(wait)
