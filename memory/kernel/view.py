"""Reading state as one user or one role."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from habitus.memory.kernel.state import State, X
from habitus.memory.kernel.tables import LONGEST_KEY, Address, Bucket, Lane, R, Table, short
from habitus.schemas.policy import Policy


class View:
    """The rows of one owner in one tenant, and those of the lane that the owner lives on."""

    __slots__ = ("lane", "owner", "policy", "state", "tenant")

    def __init__(self, state: State, policy: Policy, lane: Lane, tenant: str, owner: str) -> None:
        self.state, self.policy, self.lane = state, policy, lane
        self.tenant, self.owner = tenant, owner

    def bucket(self, table: Table[Any], group: str = "") -> Bucket:
        owner = self.lane.name if table.per_lane else self.owner
        return table.kind, self.tenant, owner, group and short(group)

    def address(self, table: Table[Any], key: str = "", group: str = "") -> Address:
        owner = self.lane.name if table.per_lane else self.owner
        if len(key) + len(group) > LONGEST_KEY:
            key, group = short(key), short(group)
        return table.kind, self.tenant, owner, group, key

    def get(self, table: Table[R], key: str = "", group: str = "") -> R | None:
        record: R | None = self.state.get(self.address(table, key, group))
        return record

    def keys(self, table: Table[Any], group: str = "") -> list[str]:
        """A group's stored keys, in order. Long keys are shortened, but `get` accepts them."""
        return list(self.state.keys(self.bucket(table, group)))

    def count(self, table: Table[Any], group: str = "") -> int:
        return len(self.state.keys(self.bucket(table, group)))

    def first(self, table: Table[R], group: str = "") -> R | None:
        keys = self.state.keys(self.bucket(table, group))
        return self.get(table, keys[0], group) if keys else None

    def scan(self, table: Table[R], group: str = "") -> list[R]:
        """A whole group, in the order of its keys."""
        return self.get_many(table, ((key, group) for key in self.keys(table, group)))

    def get_many(self, table: Table[R], places: Iterable[tuple[str, str]]) -> list[R]:
        """The records that exist at these (key, group) places, loaded together."""
        addresses = [self.address(table, key, group) for key, group in places]
        self.state.prefetch(addresses)
        return [record for record in map(self.state.get, addresses) if record is not None]

    def index(self, table: Table[Any], build: Callable[[], X], group: str = "") -> X:
        """A cached index of a group. Change an indexed table with `put`, never with `edit`."""
        owner = self.lane.name if table.per_lane else self.owner
        return self.state.index((table.kind, self.tenant, owner, group and short(group)), build)


class Reader(Protocol):
    """One tenant's committed state, for queries. Postgres and the simulator both offer it."""

    def view(self, owner: str) -> View:
        """A user's or a role's rows. The tenant's own are those of the owner ""."""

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
        """(owner, record) across owners and groups, ordered by owner, group and key."""

    def counts(self, table: Table[Any]) -> dict[str, int]:
        """How many rows each owner has."""
