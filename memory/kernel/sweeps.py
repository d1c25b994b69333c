"""Loading together what the handlers of a sweep's page are going to read."""

from collections import defaultdict
from collections.abc import Iterator

from habitus.memory.kernel.context import View
from habitus.memory.kernel.messages import Signal
from habitus.memory.kernel.tables import Address, R, Table


class RowsDue(Signal):
    """Users' rows that are about to be handled. Only speed may depend on this signal."""

    addresses: list[Address]


class RoleRowsDue(RowsDue):
    """The same on a role lane."""


def due_by_owner(view: View, due: RowsDue, table: Table[R]) -> Iterator[tuple[View, list[R]]]:
    found: defaultdict[tuple[str, str], list[R]] = defaultdict(list)
    for address in due.addresses:
        if address[0] == table.kind:
            found[address[1:3]].append(view.state.get(address))
    for (tenant, owner), records in found.items():
        yield View(view.state, view.policy, view.lane, tenant, owner), records
