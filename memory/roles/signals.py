"""What the agents of a role tell each other."""

from habitus.memory.kernel.messages import Signal
from habitus.memory.roles.records import Pattern
from habitus.memory.uows import Trace


class PatternSupported(Signal):
    """A pattern was taught, or came back from the archive, so it may now deserve promotion."""

    pattern: Pattern


class KeyContested(Signal):
    """One of a key's values lost support, or left quarantine, so the best may be another."""

    key: str


class ToxicUowTraced(Signal):
    """A UOW that needed remediation had relied on this pattern."""

    trace: Trace
    uow_id: str


class LearnedFromToxic(Signal):
    """A new pattern, which is editable, came from values that are in quarantine already."""

    pattern: Pattern
    toxic_parents: list[str]
