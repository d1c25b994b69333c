"""A trace as it is stored, on the role lane of its id, and what that lane sends."""

from collections.abc import Sequence

import msgspec

from habitus.memory.kernel.context import View
from habitus.memory.kernel.messages import Envelope, Message
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.traces.runs import ObservedRun, ObservedStep
from habitus.memory.traces.tree import Sighting
from habitus.schemas.traces import Span

MOST_SPANS, PIECE_BYTES = 5000, 16 * 1024


class StoredTrace(Record):
    """Sightings are only ever appended, so the first `settled` are those that have been taught."""

    first_seen: int
    last_seen: int
    count: int = 0  # of sightings
    spans: int = 0  # beside its root. The sightings of a job's run are one
    marks: bytes = b""  # a short hash of each sighting and of each run's id, to know repeats by
    pieces: int = 0
    latest: list[Sighting] = msgspec.field(default_factory=list)  # the others are in pieces
    latest_bytes: int = 0
    root: Span | None = None
    # For an erasure to find it by. If it names nobody, its user is one of the services.
    people: list[str] = msgspec.field(default_factory=list)
    services: list[str] = msgspec.field(default_factory=list)
    settled: int = 0
    user_id: str | None = None  # of its UOW, once it has one
    is_erased: bool = False

    def piece_keys(self) -> list[str]:
        return list(map(str, range(self.pieces)))


class TracePiece(Record):
    sightings: list[Sighting]


TRACES = Table("trace", StoredTrace)
TRACE_PIECES = Table("trace_piece", TracePiece)


class ChildRunSeen(Message):
    """From a job's run to its parent's trace: all that is known of it so far."""

    span: Span


class TraceDue(Message):
    """To itself, so that a tick does not assemble many large traces at once."""


class SpansLeftOut(Message):
    """To itself, to be refused: the rest of their event was taken."""

    count: int


class RunObserved(Message):
    """To the run's user. If it `revises` what was sent before, only the `news` were not in that.

    `first_seen` tells its trace from one of the same id that has been gathered anew.
    """

    run: ObservedRun
    first_seen: int
    revises: bool = False
    news: list[str] = msgspec.field(default_factory=list)  # ids of spans

    def failed_steps(self) -> list[ObservedStep]:
        return [step for step in self.run.steps if step.attempts[0].status == "FAILED"]


ObservedRuns = Sequence[tuple[Envelope, RunObserved]]


def sightings_of(view: View, trace: StoredTrace) -> list[Sighting]:
    """In the order in which they came."""
    pieces = view.get_many(TRACE_PIECES, [(key, "") for key in trace.piece_keys()])
    return [one for piece in pieces for one in piece.sightings] + trace.latest
