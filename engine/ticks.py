"""The wall clock enters the engine as a record, like everything else."""

import msgspec

from habitus.memory.kernel.messages import EVERY_TENANT, Envelope, Sweep
from habitus.memory.kernel.tables import encode
from habitus.schemas.times import format_time


def tick_message(now: int) -> bytes:
    """For a user lane's inbox. One serves all of the lane's tenants."""
    name = f"tick-{format_time(now)}"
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
