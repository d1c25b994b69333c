"""The wall clock enters the engine as a record, like everything else."""

from typing import Literal

import msgspec

from habitus.engine.interfaces import Commit
from habitus.memory.kernel.messages import EVERY_TENANT, Envelope, Sweep
from habitus.memory.kernel.tables import TABLES, Row, encode
from habitus.schemas.times import format_time


def tick_message(now: int, kind: Literal["tick", "alarm"] = "tick") -> bytes:
    """A tick is for a user lane's inbox, and an alarm for a role lane's. Each serves all of the
    lane's tenants."""
    name = f"{kind}-{format_time(now)}"
    envelope = Envelope(
        id=name,
        scope=name,
        to="every_lane",
        tenant=EVERY_TENANT,
        owner="",
        root=name,
        time=now,
        stamp=now,
        kind=Sweep.__name__,
        body=msgspec.Raw(encode(Sweep())),
    )
    return encode(envelope)


def punctual_kinds() -> list[str]:
    return [kind for kind, table in TABLES.items() if table.punctual]


def punctual_rows(commit: Commit) -> list[Row]:
    kinds = punctual_kinds()
    return [row for row in commit.rows if row.address[0] in kinds]
