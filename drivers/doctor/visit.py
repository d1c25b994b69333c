"""What the checks of one run are given, and what they leave for each other."""

from dataclasses import dataclass, field

from habitus.schemas.settings import Settings
from habitus.streams.clocks import Reading


@dataclass
class Visit:
    settings: Settings
    seconds: float = 5  # for one answer of a service
    may_write: bool = False

    broker_clocks: dict[str, Reading] = field(default_factory=dict)
    other_clocks: dict[str, Reading] = field(default_factory=dict)
    unread_clocks: list[str] = field(default_factory=list)
    topic_partitions: int | None = None
    state_partitions: int | None = None
