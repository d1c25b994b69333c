"""Postgres as the core's `Source`, and as a `Reader` for queries. Use within `run_suspendable`."""

from collections.abc import Collection
from itertools import islice
from typing import Any

from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import TABLES, Address, Bucket, R, Table, short
from habitus.memory.kernel.view import View
from habitus.schemas.lanes import Lane
from habitus.schemas.placement import partition_of
from habitus.schemas.policy import Policy
from habitus.storage.bridge import wait_for
from habitus.storage.database import Connection
from habitus.storage.sql import SQL, read_queries

_GROUPS_AT_ONCE = 600  # an answer takes several times the memory of the rows that are kept of it
_WALK = read_queries("habitus.storage", "walking.sql")


class PostgresSource:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def load(self, addresses: Collection[Address]) -> dict[Address, bytes]:
        wanted = list(addresses)
        rows = wait_for(self._connection.fetch(SQL["load_rows"], *zip(*wanted, strict=True)))
        return {wanted[place - 1]: body.encode() for place, body in rows if body is not None}

    def scan(self, buckets: Collection[Bucket]) -> dict[Bucket, dict[str, bytes]]:
        found: dict[Bucket, dict[str, bytes]] = {}
        left = iter(buckets)
        while wanted := list(islice(left, _GROUPS_AT_ONCE)):
            rows = wait_for(self._connection.fetch(SQL["scan_buckets"], *zip(*wanted, strict=True)))
            for place, key, body in rows:
                found.setdefault(wanted[place - 1], {})[key] = body.encode()
        return found

    def due(
        self, lane: Lane, tenant: str | None, now: int, limit: int
    ) -> list[tuple[int, Address]]:
        rows = wait_for(
            self._connection.fetch(SQL["due_rows"], lane.name, now, tenant, limit, list(TABLES))
        )
        return [(row[0], tuple(row)[1:]) for row in rows]

    def walk(
        self, lane: Lane, start: Address, one_owner: bool, text: str, limit: int
    ) -> list[tuple[Address, bool]]:
        query = _WALK["walk_owner" if one_owner else "walk_tenant"]
        rows = wait_for(self._connection.fetch(query, lane.name, *start, text, limit))
        return [((*start[:2], owner, group, key), holds) for owner, group, key, holds in rows]


class PostgresReader:
    def __init__(
        self, connection: Connection, policy: Policy, partitions: int, tenant: str
    ) -> None:
        self._connection, self._policy = connection, policy
        self._partitions, self._tenant = partitions, tenant
        self._state = State(PostgresSource(connection))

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
        # The kind is written out, so that an index on one kind of row can be used.
        conditions, values = [f"kind = '{table.kind}'"], [self._tenant]
        for column, value in (
            ("owner", owner),
            ("grp", group and short(group)),
            ("key", key and short(key)),
        ):
            if value is not None:
                values.append(value)
                conditions.append(f"{column} = ${len(values)}")
        query = (
            f"SELECT owner, body FROM state WHERE tenant = $1 AND {' AND '.join(conditions)} "
            f"ORDER BY owner, grp, key LIMIT ${len(values) + 1} OFFSET ${len(values) + 2}"
        )
        rows = wait_for(self._connection.fetch(query, *values, limit, min(offset, 2**62)))
        return [(found_owner, table.decode(body)) for found_owner, body in rows]

    def counts(self, table: Table[Any]) -> dict[str, int]:
        rows = wait_for(self._connection.fetch(SQL["count_by_owner"], self._tenant, table.kind))
        return {row[0]: row[1] for row in rows}
