"""Loading together what the handlers of a sweep's page are going to read."""

from collections import defaultdict
from collections.abc import Iterator

from habitus.memory.kernel.context import View
from habitus.memory.kernel.messages import Signal
from habitus.memory.kernel.tables import Address, R, Table

MOST_OUTPUTS = 64  # after which a page of due rows ends early


class RowsDue(Signal):
    """Users' rows that are about to be handled. Only speed may depend on this signal."""

    addresses: list[Address]


class RoleRowsDue(RowsDue):
    """The same on a role lane."""


def due_by_owner(view: View, due: RowsDue, table: Table[R]) -> Iterator[tuple[View, list[R]]]:
    """As many of the table's rows as the page can handle, if each has an output."""
    found: defaultdict[tuple[str, str], list[R]] = defaultdict(list)
    for address in [a for a in due.addresses if a[0] == table.kind][:MOST_OUTPUTS]:
        found[address[1:3]].append(view.state.get(address))
    for (tenant, owner), records in found.items():
        yield View(view.state, view.policy, view.lane, tenant, owner), records
