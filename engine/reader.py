"""Queries on one tenant's committed state, whichever store holds it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from habitus.memory.kernel.context import View
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import R, Source, Table, short
from habitus.schemas.partitions import Lane, partition_of
from habitus.schemas.policy import Policy


class Selection(NamedTuple):
    """`where` has the columns among `owner`, `grp` and `key` that must have a value."""

    kind: str
    tenant: str
    where: dict[str, str]
    limit: int | None
    offset: int


class Descent(NamedTuple):
    """What `Reader.rows_downward` asks for."""

    kind: str
    tenant: str
    owner: str | None
    first: str
    before: str
    holding: Mapping[str, bool]
    folded: str
    limit: int


class Snapshot(Source, Protocol):
    """A store as of one moment."""

    def select(self, wanted: Selection) -> list[tuple[str, bytes | str]]:
        """Each row's owner and body, in the order of owner, group and key."""

    def descend(self, wanted: Descent) -> list[tuple[str, bytes | str]]:
        """Each row's owner and body, from the highest key down."""

    def count_by_owner(self, kind: str, tenant: str) -> dict[str, int]:
        """In the order of the owners."""


class StateReader:
    def __init__(
        self, snapshot: Snapshot, policy: Policy, tenant: str, partitions: int = 1
    ) -> None:
        self._snapshot, self._policy = snapshot, policy
        self._tenant, self._partitions = tenant, partitions
        self._state = State(snapshot)

    def view(self, owner: str) -> View:
        lane = Lane("user", partition_of(owner, self._partitions))
        return View(self._state, self._policy, lane, self._tenant, owner)

    def rows(
        self,
        table: Table[R],
        *,
        owner: str | None = None,
        group: str | None = None,
        key: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[tuple[str, R]]:
        given = {"owner": owner, "grp": group and short(group), "key": key and short(key)}
        where = {column: value for column, value in given.items() if value is not None}
        wanted = Selection(table.kind, self._tenant, where, limit, min(offset, 2**62))
        return [(found, table.decode(body)) for found, body in self._snapshot.select(wanted)]

    def rows_downward(
        self,
        table: Table[R],
        first: str,
        before: str,
        *,
        owner: str | None,
        holding: Mapping[str, bool],
        folded: str,
        limit: int,
    ) -> list[tuple[str, R]]:
        wanted = Descent(table.kind, self._tenant, owner, first, before, holding, folded, limit)
        return [(found, table.decode(body)) for found, body in self._snapshot.descend(wanted)]

    def counts(self, table: Table[Any]) -> dict[str, int]:
        return self._snapshot.count_by_owner(table.kind, self._tenant)
