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
    """A UOW that needed remediation had relied on these patterns: all, or a page of them."""

    traces: list[Trace]
    uow_id: str
    again: bool  # this UOW has been counted before
    paged: bool
    more: bool
    later: list[Trace]  # with the first page, those of all the others


class LearnedFromToxic(Signal):
    """Entries were born in quarantine, and with them these patterns, which are editable."""

    patterns: list[Pattern]
    more: bool = False  # further pages of lessons follow
