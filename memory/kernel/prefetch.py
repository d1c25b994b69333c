"""Loading what a batch will read in a few round trips, before any of it is handled.

Only speed depends on this. A row that is left out is loaded on its own, when it is read.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from habitus.memory.kernel.context import View
from habitus.memory.kernel.messages import Envelope, Message
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import Address, Bucket, Lane, Table, short
from habitus.schemas.envelope import Event
from habitus.schemas.policy import Policy

_E = TypeVar("_E", bound=Event)
_M = TypeVar("_M", bound=Message)
_ANY_LANE = Lane("user", 0)


class ReadSet:
    """The rows and groups to load together. None may be of a `per_lane` table."""

    def __init__(self, state: State, policy: Policy) -> None:
        self._state, self._policy = state, policy
        self.users: list[View] = []  # of the batch's events
        self.lanes: list[View] = []  # one for each of their tenants on each of their lanes
        self.rows: set[Address] = set()
        self.groups: set[Bucket] = set()

    def row(
        self, table: Table[Any], tenant: str, owner: str, key: str = "", group: str = ""
    ) -> None:
        self.rows.add((table.kind, tenant, owner, group and short(group), short(key)))

    def group(self, table: Table[Any], tenant: str, owner: str, group: str = "") -> None:
        self.groups.add((table.kind, tenant, owner, group and short(group)))

    def view(self, tenant: str, owner: str) -> View:
        """To look at what is loaded already."""
        return View(self._state, self._policy, _ANY_LANE, tenant, owner)

    def load(self) -> None:
        if self.groups:
            self._state.prefetch_groups(self.groups)
        if self.rows:
            self._state.prefetch(self.rows)
        self.rows, self.groups = set(), set()


AddReads = Callable[[ReadSet, Sequence[Any]], None]


class Prefetch(NamedTuple):
    subject: type
    add_reads: AddReads
    second_round: bool = False


def before(
    subject: type[_E],
    add_reads: Callable[[ReadSet, Sequence[_E]], None],
    *,
    second_round: bool = False,
) -> Prefetch:
    """`add_reads` is called once for a batch, with its events of this class or of a subclass.

    It may read what is preloaded and, in the `second_round`, what the first has loaded.
    """
    return Prefetch(subject, add_reads, second_round)


def before_message(
    subject: type[_M], add_reads: Callable[[ReadSet, Sequence[tuple[Envelope, _M]]], None]
) -> Prefetch:
    """As `before`, for the messages of exactly this class."""
    return Prefetch(subject, add_reads)


def load_batch(
    reads: ReadSet,
    batch: Mapping[type, list[Any]],
    prefetches: Mapping[type, Iterable[Prefetch]],
) -> None:
    """`batch` is by class. A round costs one round trip for its groups and one for its rows."""
    rounds: list[defaultdict[AddReads, list[Any]]] = [defaultdict(list), defaultdict(list)]
    for subject, inputs in batch.items():
        for prefetch in prefetches[subject]:
            rounds[prefetch.second_round][prefetch.add_reads] += inputs
    for calls in rounds:
        for add_reads, inputs in calls.items():
            add_reads(reads, inputs)
        reads.load()
