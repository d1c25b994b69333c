"""The pages of an erasure."""

import msgspec

from habitus.memory.erasure.tombstones import Tombstone
from habitus.memory.kernel.messages import Message
from habitus.memory.rules.approvals.records import Approval


class EraseRows(Message):
    """A page of the user's own rows, on the user's lane."""

    stone: Tombstone
    page: int = 0
    # The roles and workflows that the rows so far have written to, each with its toxic UOWs.
    roles: dict[str, list[str]] = msgspec.field(default_factory=dict)


class PlantTombstone(Message):
    """To every user lane, which passes it on to the role lane of its number."""

    digest: str
    stone: Tombstone


class EraseTraces(Message):
    """A page of the search for a person in a whole lane's rows, or with `one_role` in a role's."""

    person: str
    one_role: bool = False
    toxic_uows: list[str] = msgspec.field(default_factory=list)

    search: int = 0  # its place among the lane's searches
    start: tuple[str, str, str] | None = None  # owner, group and key
    roles: list[str] = msgspec.field(default_factory=list)  # that may have been taught just now


class ApprovalKept(Message):
    """To the tenant: a record of one of its guards, without the erased user whose it was."""

    approval: Approval
