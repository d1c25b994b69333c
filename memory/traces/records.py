"""A trace as it is stored, on the role lane of its id, and what that lane sends."""

import msgspec

from habitus.memory.kernel.context import View
from habitus.memory.kernel.messages import Message
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.traces.runs import ObservedRun
from habitus.memory.traces.tree import Sighting
from habitus.schemas.traces import Span

MOST_SPANS, SPANS_PER_PIECE = 5000, 64


class StoredTrace(Record):
    """Spans are only ever appended, so the first `settled` are those that have been taught."""

    last_seen: int
    count: int = 0
    latest: list[Sighting] = msgspec.field(default_factory=list)  # the others are in pieces
    root: Span | None = None
    people: list[str] = msgspec.field(default_factory=list)  # for an erasure to find it by
    settled: int = 0
    user_id: str | None = None  # of its UOW, once it has one
    is_erased: bool = False


class TracePiece(Record):
    sightings: list[Sighting]


TRACES = Table("trace", StoredTrace)
TRACE_PIECES = Table("trace_piece", TracePiece)


class ChildRunSeen(Message):
    """From a job's run to its parent's trace: all that is known of it so far."""

    span: Span


class TraceDue(Message):
    """To itself, so that a tick does not assemble many large traces at once."""


class RunObserved(Message):
    """To the run's user. If it `revises` what was sent before, only the `news` were not in that."""

    run: ObservedRun
    revises: bool = False
    news: list[str] = msgspec.field(default_factory=list)  # ids of spans


def sightings_of(view: View, trace: StoredTrace) -> list[Sighting]:
    """In the order in which they came."""
    pieces = view.scan(TRACE_PIECES) if trace.count > len(trace.latest) else []
    return [one for piece in pieces for one in piece.sightings] + trace.latest
