"""Events that read or govern what a role remembers."""

from typing import Annotated

from habitus.schemas.envelope import Event, Id, Json, Label, Name, RoleEvent, limits

Key = Annotated[str, *limits(min_length=1)]


class UowCheckedOut(Event):
    """An actor takes up a unit of work, and asks what the role remembers and what to do next.

    It may be sent again at any point of the work. With `guidance_only` it takes nothing up and
    reads no role's memory, and so needs no `role_id`.
    """

    TYPE = "uow-checked-out"

    uow_id: Id
    limit: Annotated[int, *limits(ge=0)] | None = None
    attributes: dict[str, Label] | None = None
    guidance_only: bool = False
    observed: bool = False  # it only gives its attributes, and gets no view

    def __post_init__(self) -> None:
        if self.role_id is None and not self.guidance_only:
            raise ValueError("role_id: Field required")


class ScratchWritten(Event):
    """The actor who has a unit of work checked out sets notes on it. A null removes a note."""

    TYPE = "scratch-written"

    uow_id: Id
    notes: Json


class ResultFlagged(Event):
    """An admin says that a finished unit of work was wrong."""

    TYPE = "result-flagged"

    uow_id: Id


class MemoryRestored(RoleEvent):
    """An admin brings back an archived entry: `actor_id`'s, or without one the blueprint's."""

    TYPE = "memory-restored"

    key: Key


class PatternEvent(RoleEvent):
    """`digest` picks one of the key's values."""

    key: Key
    digest: Name | None = None


class MemoryQuarantined(PatternEvent):
    """An admin quarantines one value of a key or, with no `digest`, all of them."""

    TYPE = "memory-quarantined"


class MemoryReleased(PatternEvent):
    """An admin lifts the quarantine of one value of a key or, with no `digest`, of all of them."""

    TYPE = "memory-released"


class PromotionApproved(PatternEvent):
    """An admin lets a held pattern into the blueprint."""

    TYPE = "promotion-approved"


class PromotionRejected(PatternEvent):
    """An admin keeps a held pattern out of the blueprint."""

    TYPE = "promotion-rejected"
