"""Events of conversations and recall, the results of the nightly jobs, and what they cause."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from habitus.schemas.envelope import Event, Id, Json, Lower, Model, Name, Unset
from habitus.schemas.outputs import Output
from habitus.schemas.playbook_bullets import Count, Operation

Outcome = Literal["helpful", "harmful", "continued", "abandoned"]
Query = Annotated[str, StringConstraints(max_length=10_000)]
MemoryIds = Annotated[list[Id], Field(max_length=1000)]


class ConversationTurn(Event):
    """Something that was said. The event's `id` is the memory's id."""

    TYPE = "conversation-turn"

    conversation_id: Id
    role: Annotated[Name, Lower]
    text: str
    speaker: Annotated[Name | None, Unset] = None


class RecallFeedback(Event):
    """What came of a recall. `used` are the memories that the answer needed, retrieved or not."""

    TYPE = "recall-feedback"

    recall_id: Id
    used: MemoryIds = Field(default_factory=list)
    outcome: Annotated[Outcome | None, Lower, Unset] = None
    harmful: MemoryIds = Field(default_factory=list)


class RecallServed(Event):
    """A recall that was answered. The event's `id` is the recall's id."""

    TYPE = "recall-served"

    query: Query
    k: Annotated[int, Field(ge=1, le=1000)]
    horizon: Count = Field(description="How many turns had been stored when it was answered.")
    served: MemoryIds
    bullets: Annotated[list[Name], Field(max_length=2000)]


class Evidence(Model):
    """How a run of evolve came to its result. Scores are on the held-out recalls."""

    learned_from: Count = 0
    held_out: Count = 0
    score_before: float | None = None
    score_after: float | None = None
    proposed: Count = 0
    note: Annotated[str, StringConstraints(max_length=2000)] = ""


class PlaybookEvolved(Event):
    """The result of a run of evolve, with all that a model added to it."""

    TYPE = "playbook-evolved"

    base_version: Count
    operations: list[Operation] = Field(default_factory=list)
    evidence: Evidence = Field(default_factory=Evidence)
    reflected: list[Count] = Field(default_factory=list, description="Recalls, by number.")
    signals: Count = Field(default=0, description="How much feedback had arrived at the start.")
    failed: bool = False


class PlaybookRolledBack(Event):
    """Makes a new version with the bullets of an earlier one."""

    TYPE = "playbook-rolled-back"

    version: Count


class BulletDeleted(Event):
    TYPE = "bullet-deleted"

    bullet_id: Name


class Merge(Model):
    """The memories at `places` become one, which takes the place and the id of the first."""

    places: Annotated[list[Count], Field(min_length=1)]
    digest: Name = Field(description="Of the memories as they were read.")
    text: str


class MemoriesCompressed(Event):
    """A page of the result of a run of compress."""

    TYPE = "memories-compressed"

    merges: list[Merge]


class Highlight(Model):
    role: str
    text: str
    createdAt: str


class DayDigested(Event):
    """The digest that the schedule made."""

    TYPE = "day-digested"

    date: Name
    highlights: list[Highlight]


class PlaybookChanged(Output):
    """A user's playbook has a new version."""

    TYPE, TOPIC = "playbook-changed", "memory-changes"

    user_id: str
    change: Literal["evolved", "rolled_back", "edited"]
    version: int
    operations: dict[str, int]


class CompressionApplied(Output):
    """How many memories a page of compress changed."""

    TYPE, TOPIC = "compression-applied", "replies"

    user_id: str
    compressed: int


class DailyDigest(Output):
    """The most telling turns of a user's day."""

    TYPE, TOPIC = "daily-digest", "replies"

    user_id: str
    date: str
    highlights: list[Json]
