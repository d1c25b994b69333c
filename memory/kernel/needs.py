"""What a batch is likely to read, gathered so that it can be loaded in two calls."""

from typing import Any

from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import Address, Bucket, Table, short


class Needs:
    """Only speed depends on it: a row that is left out is loaded when it is read."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.rows: set[Address] = set()
        self.groups: set[Bucket] = set()

    def row(
        self, table: Table[Any], tenant: str, owner: str, key: str = "", group: str = ""
    ) -> None:
        self.rows.add((table.kind, tenant, owner, group and short(group), short(key)))

    def group(self, table: Table[Any], tenant: str, owner: str, group: str = "") -> None:
        self.groups.add((table.kind, tenant, owner, group and short(group)))

    def load(self) -> None:
        self.state.prefetch_groups(self.groups)
        self.state.prefetch(self.rows)
        self.rows, self.groups = set(), set()
