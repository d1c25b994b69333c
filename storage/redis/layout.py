"""What Redis holds of the rules, and the scripts that read and write it.

A lane has a *head*: the state of the lane up to which Redis has missed no change, and an *era*.
A copy of a group counts only if it is of its lane's era, so a new era drops them all at once.
Every write names the head that its writer saw before it read Postgres, and fails if that has
changed. So nothing is ever put in the place of something later, and no clock has a say.
"""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from habitus.memory.kernel.tables import Bucket
from habitus.schemas.ids import derive
from habitus.storage.postgres.connection import Database
from habitus.storage.postgres.state import Installation
from habitus.storage.redis.link import Link
from habitus.storage.sql import read_queries

SQL = read_queries("habitus.storage.postgres", "rule_cache.sql")
_COPY_SECONDS, _HEAD_SECONDS, _REPEAT_SECONDS = 3600, 24 * 3600, 3600

# A copy's `version` is its lane's batch. An earlier release reads and writes that and `rows`, and
# leaves `origin`, which is the era and the lane's stamp. The two together name the rows.
#
# KEYS: the groups, the head, and the request's mark. ARGV: the name of the caller's copy of each
# group. The answer is nil for a repeat, or else the head, and then the place of each group that
# the caller lacks, with its name and rows if Redis has it.
READ_ONCE = f"""
if not redis.call('SET', KEYS[#KEYS], '', 'NX', 'EX', {_REPEAT_SECONDS}) then return false end
local head = redis.call('HGET', KEYS[#KEYS - 1], 'head') or ''
local answer = {{head}}
for n, known in ipairs(ARGV) do
    local origin = redis.call('HGET', KEYS[n], 'origin')
    if not origin or origin:sub(1, 16) ~= head:sub(1, 16) then
        table.insert(answer, {{n - 1}})
    else
        local name = origin .. redis.call('HGET', KEYS[n], 'version')
        if name ~= known then
            table.insert(answer, {{n - 1, name, redis.call('HGET', KEYS[n], 'rows')}})
        end
    end
end
return answer"""
_READ_HEADS = """
local heads = {}
for n, key in ipairs(KEYS) do heads[n] = redis.call('HGET', key, 'head') or '' end
return heads"""
# For each lane, KEYS has its head and its groups. ARGV has the head that was seen, the new one, the
# number of groups, and the origin, version and rows of each. The answer is 1 if all were written.
_WRITE = f"""
local key, at, all = 1, 1, 1
while key <= #KEYS do
    local count = tonumber(ARGV[at + 2])
    if (redis.call('HGET', KEYS[key], 'head') or '') == ARGV[at] then
        for n = 1, count do
            local origin, version, rows = unpack(ARGV, at + 3 * n, at + 3 * n + 2)
            redis.call('HSET', KEYS[key + n], 'origin', origin, 'version', version, 'rows', rows)
            redis.call('EXPIRE', KEYS[key + n], {_COPY_SECONDS})
        end
        redis.call('HSET', KEYS[key], 'head', ARGV[at + 1])
        redis.call('EXPIRE', KEYS[key], {_HEAD_SECONDS})
    else
        all = 0
    end
    key, at = key + 1 + count, at + 3 + 3 * count
end
return all"""


class LaneState(NamedTuple):
    """The stamp of a lane's last change of rules, at a point in its reading of Kafka.

    That point orders states even across a failover of Postgres, as batches' numbers do not.
    """

    stamp: str = ""
    through: int = 0  # the broker's time for the last record read
    position: int = 0  # the sum of its offsets

    @classmethod
    def of(cls, stamp: str | None, through: int | None, position: int | None) -> "LaneState":
        return cls(stamp or "", through or 0, position or 0)

    def lacks(self, other: "LaneState") -> bool:
        """Whether `other` has a later change. The time tells if topics were made anew."""
        return (
            self.stamp != other.stamp
            and self.position < other.position
            and self.through <= other.through
        )


class Head(NamedTuple):
    era: str
    state: LaneState

    @classmethod
    def of_new_era(cls, state: LaneState) -> "Head":
        return cls(secrets.token_hex(8), state)

    @classmethod
    def decode(cls, text: bytes) -> "Head | None":
        if not text:
            return None
        era, stamp, through, position = text.decode().split(":")
        return cls(era, LaneState(stamp, int(through), int(position)))

    def encode(self) -> bytes:
        return ":".join(map(str, (self.era, *self.state))).encode()


class Stored(NamedTuple):
    """A group as Postgres has it."""

    state: LaneState
    batch: int
    rows: bytes
    is_on_its_way: bool  # whether a worker is about to move its lane's head

    def origin(self, era: str) -> bytes:
        return f"{era}{self.state.stamp}:".encode()

    def name(self, era: str) -> bytes:
        return b"%b%d" % (self.origin(era), self.batch)


class Write(NamedTuple):
    lane: str
    seen: Head | None
    head: Head
    groups: Mapping[Bucket, Stored]


async def read_groups(database: Database, lanes: Mapping[Bucket, str]) -> dict[Bucket, Stored]:
    """From one snapshot. `lanes` has the name of each one's lane."""
    found = await database.fetch(SQL["groups"], *zip(*lanes, strict=True), list(lanes.values()))
    return {
        bucket: Stored(LaneState.of(*state), batch, rows.encode(), is_on_its_way)
        for bucket, (*state, batch, rows, is_on_its_way) in zip(lanes, found, strict=True)
    }


async def read_heads(
    link: Link, installation: Installation, lanes: Sequence[str], *, patient: bool = False
) -> dict[str, Head | None]:
    keys = [head_key(installation, lane) for lane in lanes]
    texts = await link.call("EVAL", _READ_HEADS, len(keys), *keys, patient=patient)
    return dict(zip(lanes, map(Head.decode, texts), strict=True))


async def write(
    link: Link, installation: Installation, writes: Iterable[Write], *, patient: bool = False
) -> bool:
    """False if a lane was passed over, as its head is no longer the one that was seen."""
    keys: list[str] = []
    values: list[Any] = []
    for lane, seen, head, groups in writes:
        keys += [head_key(installation, lane), *keys_of(installation, *groups)]
        values += [seen.encode() if seen else b"", head.encode(), len(groups)]
        for group in groups.values():
            values += [group.origin(head.era), group.batch, group.rows]
    return bool(await link.call("EVAL", _WRITE, len(keys), *keys, *values, patient=patient))


def keys_of(installation: Installation, *names: tuple[str, ...]) -> list[str]:
    """Digests, so that no key outlives an erased user with their name."""
    return [f"habitus:{installation.id[:8]}:{derive(*parts)}" for parts in names]


def head_key(installation: Installation, lane: str) -> str:
    return f"habitus:{installation.id[:8]}:{lane}"


def channel_of(installation: Installation) -> str:
    """Not by the installation's id, which a restore changes under the listeners."""
    return f"habitus:changes:{installation.topic_prefix}"
