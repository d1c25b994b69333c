"""What is stored of a user's conversations, recalls and playbook."""

import msgspec

from habitus.memory.kernel.tables import Record, StoredStruct, Table
from habitus.schemas.envelope import Json, Label, label_text
from habitus.schemas.recall import Outcome


class Awaiting(StoredStruct, array_like=True):
    recall_id: str
    stamp: int


class Profile(Record):
    """`born` tells a user from an earlier one of the same name who was erased.

    Turns are only ever appended, except when `rewrites` goes up. A corpus relies on that.
    """

    born: str
    since: int
    turns: int = 0
    latest_turn: int | None = None
    rewrites: int = 0
    recalls: int = 0
    signals: int = 0
    awaiting: list[Awaiting] = msgspec.field(default_factory=list)

    version: int = 0
    bullets_issued: dict[str, int] = msgspec.field(default_factory=dict)  # by id prefix
    evolved_at: int | None = None
    signals_evolved: int = 0

    # The index is right up to this place. Release 0.1.0 drops the field when it changes a profile,
    # and so whatever it did to the memories is looked at again.
    indexed: int = 0


class Memory(Record):
    """A turn, or what compress made of the turns in `sources`. `place` is its order of arrival."""

    id: str
    place: int
    conversation_id: str
    role: str
    text: str
    time: int
    speaker: str | None = None
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    sources: list[str] = msgspec.field(default_factory=list)
    marked: bool = False  # named by feedback, so compress leaves it alone


class Place(Record):
    """Where the memory is that stands for a turn."""

    place: int


class Recall(Record):
    id: str
    number: int
    time: int
    query: str
    k: int
    horizon: int
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    served: list[str] = msgspec.field(default_factory=list)
    bullets: list[str] = msgspec.field(default_factory=list)

    used: list[str] = msgspec.field(default_factory=list)
    harmful: list[str] = msgspec.field(default_factory=list)
    outcome: Outcome | None = None
    went_on: bool = False
    reflected: bool = False


class Slot(Record):
    """A place in the ring that bounds the recall log."""

    recall_id: str


class Version(Record):
    number: int
    time: int
    change: str
    bullets: list[Json]
    evidence: Json | None = None


class Run(Record):
    """A run of evolve, whether or not it made a version."""

    time: int
    status: str
    version: int
    evidence: Json


PROFILES = Table("conversation_profile", Profile)
MEMORIES = Table("conversation_memory", Memory)
PLACES = Table("conversation_place", Place)
RECALLS = Table("recall", Recall)
SLOTS = Table("recall_slot", Slot)
VERSIONS = Table("playbook_version", Version)
LAST_RUN = Table("playbook_run", Run)


def ordinal(number: int) -> str:
    """A key that sorts as its number does."""
    return f"{number:012}"


def labels_of(context: dict[str, Label] | None) -> dict[str, str]:
    """Labels as conditions compare them: without regard to case."""
    given = (context or {}).items()
    return {
        name.casefold(): label_text(value).casefold()
        for name, value in given
        if value not in (None, "")
    }
