"""A change made outside the stream counts as an empty batch of every lane, which fences workers."""

from typing import Literal

import orjson

from habitus.drivers.replay.history import query
from habitus.schemas.ids import derive
from habitus.storage.postgres.connection import SQL, Pinned


async def hold_workers(database: Pinned) -> None:
    """Until the transaction ends, none can commit or take a lane. Readers go on."""
    await database.execute(query(database, "hold_workers"))


async def leave_mark(
    database: Pinned,
    marker: Literal["switch", "restore", "repartition", "move"],
    *,
    gap: str | None = None,
    caveat: str | None = None,
) -> None:
    """A replay that meets the mark reports its `gap` or its `caveat`."""
    text = orjson.dumps({"marker": marker, "gap": gap, "caveat": caveat}).decode()
    await database.execute(SQL["record_policy"], derive(text), text)
    await database.execute(query(database, "mark"), derive(text))
