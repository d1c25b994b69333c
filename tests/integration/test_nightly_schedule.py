"""The schedule on a real Postgres: with the clock in the test's hands, and with real workers."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from habitus.schemas.nightly_settings import NightlySettings
from habitus.schemas.times import HOUR, format_time, parse_time
from habitus.service.nightly.scheduler import Schedule
from habitus.storage.postgres.connection import Database
from tests.support.deployment import eventually

USERS = ["ada", "bob", "cy"]
BERLIN = NightlySettings(nightly_schedule_cron="30 2 * * *", nightly_timezone="Europe/Berlin")


class Workers:
    """Two schedules, each with connections of its own, whose jobs only note that they ran."""

    def __init__(self, url):
        self.ran, self.failing = [], set()
        self.schedules = [Schedule(Database(url), BERLIN, self.work) for _ in range(2)]

    async def work(self, tenant, user_id, night):
        await asyncio.sleep(0.005)
        if user_id in self.failing:
            raise RuntimeError("this user's job is broken")
        self.ran.append((format_time(night)[:16], user_id))

    async def at(self, now):
        await asyncio.gather(*(schedule.catch_up(parse_time(now)) for schedule in self.schedules))

    async def sql(self, query):
        return await self.schedules[0].database.fetch(query)


@pytest.fixture
async def workers(deployment):
    deployment.sql(
        "INSERT INTO state SELECT 'default', 'conversation_profile', unnest($1::text[]), "
        "'', '', 'user/0', NULL, '{}'",
        USERS,
    )
    both = Workers(deployment.settings.postgres_url)
    yield both
    for schedule in both.schedules:
        await schedule.database.close()


@pytest.mark.parametrize(
    "nights",
    [
        ["2026-03-28T01:30", "2026-03-29T01:00", "2026-03-30T00:30"],
        ["2026-10-24T00:30", "2026-10-25T00:30", "2026-10-26T01:30"],
    ],
)
async def test_two_workers_run_each_user_once_a_night_when_clocks_change(workers, nights):
    start = parse_time(nights[0]) - 6 * HOUR
    for now in range(start, start + 60 * HOUR, HOUR // 2):
        await workers.at(now)
    assert sorted(workers.ran) == [(night, user) for night in nights for user in USERS]


async def test_nights_that_the_workers_missed_run_late_as_one(workers):
    await workers.at("2026-06-01T12:00")
    assert workers.ran == []
    await workers.at("2026-06-04T09:00")
    await workers.at("2026-06-04T10:00")
    assert sorted(workers.ran) == [("2026-06-04T00:30", user) for user in USERS]


async def test_one_users_failure_stops_nobody_and_is_tried_again(workers):
    workers.failing.add("ada")
    await workers.at("2026-06-01T12:00")
    await workers.at("2026-06-02T01:00")
    assert sorted(user for _, user in workers.ran) == ["bob", "cy"]
    workers.failing.clear()
    await workers.sql("UPDATE nightly_queue SET free_at = now()")
    await workers.at("2026-06-02T01:01")
    assert sorted(user for _, user in workers.ran) == USERS
    assert await workers.sql("SELECT FROM nightly_queue") == []


def test_two_real_workers_make_up_a_missed_night_once(deployment):
    night = datetime.fromtimestamp(time.time() - 3600, UTC).replace(second=0, microsecond=0)
    turn = {"type": "conversation-turn", "conversation_id": "c", "role": "user", "id": "m"}
    turn |= {"text": "I moved to Oslo", "time": parse_time(night) - 12 * HOUR}
    # The night is held back until the turns are stored and both workers are up.
    deployment.sql(
        "INSERT INTO nightly_schedule (night) VALUES ($1)", parse_time(night) + 47 * HOUR
    )
    cron = {
        "NIGHTLY_ENABLED": "true",
        "NIGHTLY_SCHEDULE_CRON": f"{night.minute} {night.hour} * * *",
    }
    both = [deployment.start_worker(HABITUS_NIGHTLY_POLL_SECONDS="0.1", **cron) for _ in range(2)]
    deployment.command("publish", "-", "--wait", input=[{**turn, "user_id": u} for u in USERS])
    deployment.sql("UPDATE nightly_schedule SET night = night - $1", 48 * HOUR)

    def runs():
        return sum(worker.log.read_text().count("ran a user's nightly jobs") for worker in both)

    eventually(lambda: runs() >= len(USERS) and not deployment.sql("SELECT FROM nightly_queue"))
    assert runs() == len(USERS)
    digests = [o for o in deployment.outputs("replies") if o["type"] == "daily-digest"]
    assert sorted(digest["user_id"] for digest in digests) == USERS
