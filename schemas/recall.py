"""A playbook's bullets, and the events and outputs of conversations, recall and nightly jobs."""

from typing import Annotated, Literal, Self

from msgspec import Meta, field
from pydantic import ConfigDict, Field, StringConstraints, model_validator

from habitus.schemas.envelope import Event, Id, Json, Lower, Model, Name, Unset, limits
from habitus.schemas.outputs import Output

Section = Literal["retrieval_strategies", "context_engineering_rules", "common_mistakes"]
Kind = Literal["boost", "filter", "widen", "period", "expand"]
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
Count = Annotated[int, *limits(ge=0, le=10**12)]

HEAVIEST = 2.0
TRAITS = ("long", "novel", "question", "opening", "dated", "first_person")
_VALUED = ("speaker", "role", "label", "term", "memory")
TARGETS: dict[Kind, tuple[str, ...]] = {
    "boost": ("named_speaker", "similar", *TRAITS, *_VALUED),
    "filter": _VALUED,
    "widen": ("next", "previous", "reply", "passage", "conversation"),
    "period": ("named", "recent"),
    "expand": ("term",),
}
_COUNTED = {"next": 10, "previous": 10, "recent": 36_500}
Outcome = Literal["helpful", "harmful", "continued", "abandoned"]
Query = Annotated[str, *limits(max_length=10_000)]
MemoryIds = Annotated[list[Id], *limits(max_length=1000)]
ModelId = Annotated[str, *limits(min_length=1, max_length=64)]
_BASE64 = r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"


class Frozen(Model):
    model_config = ConfigDict(frozen=True)


class Clause(Frozen):
    """Holds if a label of the `context`, a word of the `query`, or the kind of thing that the
    query `names` (a speaker or a date) is one of `values`."""

    subject: Literal["context", "query", "names"]
    key: Name | None = None
    values: Annotated[tuple[Name, ...], Field(min_length=1, max_length=20)]


Condition = Annotated[tuple[Clause, ...], Field(max_length=8)]


class Effect(Frozen):
    """`weight` is added to a memory's score, on a scale where the best match scores 1."""

    kind: Kind
    target: str
    value: Id | None = None
    weight: Annotated[float, Field(ge=-HEAVIEST, le=HEAVIEST)] = 0

    @model_validator(mode="after")
    def _can_be_carried_out(self) -> Self:
        if self.target not in TARGETS[self.kind]:
            raise ValueError(f"the target of {self.kind} is one of {', '.join(TARGETS[self.kind])}")
        value, most = self.value or "", _COUNTED.get(self.target)
        if most and not (value.isascii() and value.isdigit() and 1 <= int(value) <= most):
            raise ValueError(f"{self.target} needs a value from 1 to {most}")
        if not most and bool(value) != (self.target in _VALUED):
            raise ValueError(f"{self.target} takes {'no' if value else 'a'} value")
        if self.target == "label" and "=" not in value:
            raise ValueError("a label is written name=value")
        if self.weight < 0 and self.kind != "boost":
            raise ValueError("only a boost can have a negative weight")
        return self

    def weighing(self, weight: float) -> "Effect":
        return self.model_copy(update={"weight": weight})


class Bullet(Frozen):
    """With no `effect` it is advice for the prompt. With no `when`, code could not read its
    `condition`. The id is empty until the bullet enters a playbook."""

    id: Annotated[str, StringConstraints(max_length=40)] = ""
    section: Section
    words: Words
    correction: Words | None = None
    condition: Words = "always"
    when: Condition | None = ()
    effect: Effect | None = None
    origin: Literal["feedback", "model", "user"] = "feedback"
    helpful: Count = 0
    harmful: Count = 0

    @model_validator(mode="after")
    def _acts_only_on_a_parsed_condition(self) -> Self:
        if self.effect is not None and self.when is None:
            raise ValueError("a bullet with an effect needs a parsed condition")
        return self


class Operation(Frozen):
    op: Literal["ADD", "UPDATE", "REMOVE"]
    bullet: Bullet


class Proposal(Frozen):
    """A bullet that a person or a model suggests. Evolve decides whether it stays."""

    section: Section = "retrieval_strategies"
    text: Words
    correction: Words | None = None
    condition: Words = "always"
    effect: Effect | None = None


class ConversationTurn(Event):
    """Something that was said. The event's `id` is the memory's id."""

    TYPE = "conversation-turn"

    conversation_id: Id
    role: Annotated[Name, Lower]
    text: str
    speaker: Annotated[Name | None, Unset] = None

    def __post_init__(self) -> None:
        if self.role != self.role.strip().lower():  # any text fits the type: see `Struct`
            raise ValueError("role: not in lower case")


class RecallFeedback(Event):
    """What came of a recall. `used` are the memories that the answer needed, retrieved or not."""

    TYPE = "recall-feedback"

    recall_id: Id
    used: MemoryIds = field(default_factory=list)
    outcome: Annotated[Outcome | None, Lower, Unset] = None
    harmful: MemoryIds = field(default_factory=list)


class RecallServed(Event):
    """A recall that was answered. The event's `id` is the recall's id."""

    TYPE = "recall-served"

    query: Query
    k: Annotated[int, *limits(ge=1, le=1000)]
    horizon: Annotated[
        Count, Meta(description="How many turns had been stored when it was answered.")
    ]
    served: MemoryIds
    bullets: Annotated[list[Name], *limits(max_length=2000)]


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
    operations: list[Operation] = field(default_factory=list)
    evidence: Evidence = field(default_factory=Evidence)
    reflected: Annotated[list[Count], Meta(description="Recalls, by number.")] = field(
        default_factory=list
    )
    signals: Annotated[Count, Meta(description="How much feedback had arrived at the start.")] = 0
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


class MemoriesIndexed(Event):
    """Adds a page of the memories that the user's index lacks, such as an earlier release's."""

    TYPE = "memories-indexed"


class Embedding(Model):
    place: Count
    digest: Name = Field(description="Of the memory as it was read.")
    vector: Annotated[str, StringConstraints(pattern=_BASE64)] = Field(
        description="A signed byte for each dimension, in base64. Its length is 127."
    )


class MemoriesEmbedded(Event):
    """A page of the vectors that a model gave to the memories before the place `through`."""

    TYPE = "memories-embedded"

    model: ModelId
    dimensions: Annotated[int, *limits(ge=1, le=16_384)]
    through: Count
    vectors: Annotated[list[Embedding], *limits(max_length=100)]


class VectorsDropped(Event):
    """Deletes a page of the vectors of a model that is no longer used."""

    TYPE = "vectors-dropped"

    model: ModelId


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
