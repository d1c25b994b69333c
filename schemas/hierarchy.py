"""Events that read or govern what a role remembers."""

from typing import Annotated

from pydantic import Field, NonNegativeInt

from habitus.schemas.envelope import Event, Id, Name, RoleEvent

Key = Annotated[str, Field(min_length=1)]


class UowCheckedOut(Event):
    """An actor takes up a unit of work, and asks what the role remembers."""

    TYPE = "uow-checked-out"

    uow_id: Id
    role_id: Name
    limit: NonNegativeInt | None = None


class ResultFlagged(Event):
    """An admin says that a finished unit of work was wrong."""

    TYPE = "result-flagged"

    uow_id: Id


class MemoryReleased(RoleEvent):
    """An admin lifts the quarantine of a key."""

    TYPE = "memory-released"

    key: Key
