"""A tenant's own rate and size limits, over those of the settings."""

import math
from typing import NamedTuple

from habitus.schemas.access import AccessSettings
from habitus.service.backend import Database

_BURST_SECONDS = 10


class Limits(NamedTuple):
    rate: float  # requests or events a second; 0 is no limit
    burst: int
    request_bytes: int


class Override(NamedTuple):
    rate: float | None = None
    burst: int | None = None
    request_bytes: int | None = None

    def over(self, settings: AccessSettings) -> Limits:
        """A tenant with a rate of its own does not inherit a burst that was meant for another."""
        rate = settings.rate_limit if self.rate is None else self.rate
        burst = self.burst or (settings.rate_burst if self.rate is None else None)
        return Limits(
            rate,
            burst or math.ceil(rate * _BURST_SECONDS),
            self.request_bytes or settings.max_request_bytes,
        )


async def read_overrides(database: Database) -> dict[str, Override]:
    rows = await database.query("limits")
    return {tenant: Override(*values) for tenant, *values in rows}


async def set_override(database: Database, tenant: str, override: Override) -> None:
    """What `override` leaves out stays as it was."""
    await database.query("set_limits", tenant, *override)


async def reset_override(database: Database, tenant: str) -> None:
    await database.query("reset_limits", tenant)
