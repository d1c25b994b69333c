"""The unit of ownership, ordering and fencing."""

from functools import cache
from typing import NamedTuple

from habitus.schemas.envelope import Side


class Lane(NamedTuple):
    """One partition of one agent: a single thread of events, with state that is its alone."""

    side: Side
    partition: int

    @property
    @cache  # noqa: B019 - there are few lanes, and every turn asks
    def name(self) -> str:
        return f"{self.side}/{self.partition}"


class Position(NamedTuple):
    """Where a record is in Kafka."""

    topic: str
    partition: int
    offset: int
