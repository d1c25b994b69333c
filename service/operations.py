"""How far behind the workers are, and what they have lately answered and refused."""

from dataclasses import dataclass

import orjson

from habitus.engine.topics import Topics
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.partitions import Lane
from habitus.schemas.times import format_time
from habitus.service import dead_letters
from habitus.service.backend import Backend
from habitus.service.outputs import latest
from habitus.service.session import Session

# How many of a topic's latest records are looked through, over all partitions and tenants.
_COMMANDS_READ, _DEAD_LETTERS_READ = 6000, 600


@dataclass(frozen=True, slots=True)
class LaneLag:
    lane: str
    lag: int
    read_through: str | None  # the broker's time for the last record that was applied


@dataclass(frozen=True, slots=True)
class Lag:
    """Records that the log holds and no worker has applied yet. Tenants share the lanes."""

    total: int
    lanes: list[LaneLag]


async def lag(backend: Backend) -> Lag:
    topics = Topics(backend.settings.topic_prefix)
    spans = await backend.log.held(topics.consumed)
    # Read second, so that what was applied in between does not count as waiting.
    rows = await backend.store.database.query("lanes")
    applied = {lane: orjson.loads(offsets) for lane, offsets, _ in rows}
    times = {lane: format_time(through) for lane, _, through in rows if through}
    waiting: dict[Lane, int] = {}
    for (topic, partition), (first, end) in spans.items():
        lane = Lane(topics.side_of(topic), partition)
        place = max(first, applied.get(lane.name, {}).get(topic, first))
        waiting[lane] = waiting.get(lane, 0) + max(0, end - place)
    lanes = [LaneLag(lane.name, waiting[lane], times.get(lane.name)) for lane in sorted(waiting)]
    return Lag(sum(waiting.values()), lanes)


async def recent_commands(
    session: Session, user_id: str | None, limit: int, *, routine: bool = True
) -> list[Json]:
    """Newest first. A `routine` command is a `proceed` that no rule had a hand in."""

    def select(command: Json) -> Json | None:
        ruled = command["rule_id"] or command["delay_ms"] or command.get("shadow")
        return command if routine or ruled or command["verdict"] != "proceed" else None

    return await latest(session, RuleCommand, select, limit, user_id=user_id, depth=_COMMANDS_READ)


async def recent_dead_letters(session: Session, user_id: str | None, limit: int) -> list[Json]:
    """Newest first, each with no more than the start of its `original`."""
    wanted = dead_letters.Filter(user_id=user_id)
    return await dead_letters.find(session, wanted, limit, depth=_DEAD_LETTERS_READ)
