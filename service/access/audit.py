"""Who changed what. A row is written before its change is made, so no change is without one."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from habitus.schemas.access import Principal
from habitus.schemas.envelope import Model
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.parsing import clean_text
from habitus.schemas.times import format_time
from habitus.service.backend import Database

Outcome = Literal["applied", "accepted", "refused", "denied", "started", "unknown"]
_LONGEST = 255
_PRUNED_AT_ONCE = 5000


class Entry(NamedTuple):
    """`target` names what was changed, and never holds its content."""

    tenant: str
    action: str
    target: str = ""
    user_id: str | None = None
    event_id: str | None = None
    decided_by: str | None = None


class Change(Model):
    id: int
    time: str
    tenant: str
    actor: str
    scope: str
    via: str
    action: str
    user_id: str | None
    target: str
    event_id: str | None
    outcome: str
    decided_by: str | None = None


async def record(
    database: Database, who: Principal, entries: Sequence[Entry], outcome: Outcome = "unknown"
) -> list[int]:
    """Returns the rows' ids, in the order of `entries`."""
    if not entries:
        return []
    columns = [
        [text and clean_text(text[:_LONGEST]) for text in column]
        for column in zip(*entries, strict=True)
    ]
    rows = await database.query("record", who.name, who.scope, who.via, outcome, *columns)
    return sorted(row_id for (row_id,) in rows)


async def settle(database: Database, outcomes: dict[int, Outcome]) -> None:
    """The change stands whether or not this works. If it does not, the rows stay `unknown`."""
    if outcomes:
        with suppress(Unavailable):
            await database.query("settle", list(outcomes), list(outcomes.values()))


async def name_target(database: Database, rows: list[int], target: str) -> None:
    """For a thing that got its id by being made."""
    with suppress(Unavailable):
        await database.query("name_target", rows, target[:_LONGEST])


@asynccontextmanager
async def audited(
    database: Database, who: Principal, entries: Sequence[Entry]
) -> AsyncIterator[list[int]]:
    """Around a change. One that timed out or was cut short may have been made: it is `unknown`."""
    rows = await record(database, who, entries)
    try:
        yield rows
    except HabitusError as error:
        if not isinstance(error, Unavailable):
            await settle(database, dict.fromkeys(rows, "refused"))
        raise
    await settle(database, dict.fromkeys(rows, "applied"))


async def trail(
    database: Database,
    tenants: Sequence[str],
    *,
    user_id: str | None = None,
    actor: str | None = None,
    action: str | None = None,
    since: int | None = None,
    limit: int,
    offset: int = 0,
) -> list[Change]:
    """Newest first."""
    start = None if since is None else datetime.fromtimestamp(max(0, since) / 1000, UTC)
    rows = await database.query(
        "trail", list(tenants), user_id, actor, action, start, limit, offset
    )
    found = [dict(zip(Change.model_fields, row, strict=True)) for row in rows]
    return [Change(**row | {"time": show_moment(row["time"])}) for row in found]


def show_moment(moment: datetime) -> str:
    return format_time(int(moment.timestamp() * 1000))


async def prune(database: Database, days: float) -> None:
    while len(await database.query("prune", days * 86_400, _PRUNED_AT_ONCE)) == _PRUNED_AT_ONCE:
        pass


async def forget_user(database: Database, tenant: str, user_id: str) -> None:
    """Revokes the user's keys, and takes the user's name and targets out of keys and trail."""
    await database.query("forget_user", tenant, user_id)
