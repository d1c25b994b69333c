"""What a handler may read, change, publish and send, as one user or one role."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from habitus.memory.kernel.messages import Destination, Envelope, Message, Signal
from habitus.memory.kernel.state import State, X
from habitus.memory.kernel.tables import LONGEST_KEY, Address, Bucket, Lane, R, Table, encode, short
from habitus.schemas.envelope import Json
from habitus.schemas.ids import derive
from habitus.schemas.outputs import Notification, Output
from habitus.schemas.policy import Policy
from habitus.schemas.times import DAY, format_time

Handler = Callable[["HandlerContext", Any], None]


class View(msgspec.Struct, eq=False, gc=False):
    """The rows of one owner in one tenant, and those of the lane that the owner lives on.

    Every event calls `get`, `edit` and `index` several times, so each first looks among what the
    batch has used, with no further call. A key that needs shortening is never found there.
    """

    state: State
    policy: Policy
    lane: Lane
    tenant: str
    owner: str

    def bucket(self, table: Table[Any], group: str = "") -> Bucket:
        owner = self.lane.name if table.per_lane else self.owner
        return table.kind, self.tenant, owner, group and short(group)

    def address(self, table: Table[Any], key: str = "", group: str = "") -> Address:
        owner = self.lane.name if table.per_lane else self.owner
        return _as_stored((table.kind, self.tenant, owner, group, key))

    def get(self, table: Table[R], key: str = "", group: str = "") -> R | None:
        owner = self.lane.name if table.per_lane else self.owner
        record: Any = self.state.records.get(
            address := (table.kind, self.tenant, owner, group, key)
        )
        if record is None:
            record = self.state.get(_as_stored(address))
        return record  # type: ignore[no-any-return]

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
        name = build, table, self.tenant, self.lane if table.per_lane else self.owner, group
        found: X | None = self.state.indexes.get(name)
        if found is None:
            found = self.state.indexes[name] = self.state.index(self.bucket(table, group), build)
        return found


def _as_stored(address: Address) -> Address:
    if len(address[3]) + len(address[4]) <= LONGEST_KEY:
        return address
    return *address[:3], short(address[3]), short(address[4])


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
        """By key, from below `before` down to `first`, for a table that has an index on its keys.

        `holding` says of each of its texts whether a row's JSON must have it, or must not.
        A row whose owner and JSON are all ASCII must have `folded` there, once in lower case.
        """

    def counts(self, table: Table[Any]) -> dict[str, int]:
        """How many rows each owner has."""


class Effects(msgspec.Struct, gc=False):
    outputs: list[Json] = msgspec.field(default_factory=list)
    messages: list[Envelope] = msgspec.field(default_factory=list)


class Cause(msgspec.Struct, gc=False):
    """The input being handled.

    `time` is the root event's own, and decides. `stamp` is never earlier than the latest tick,
    and is the only time that a `due` may be counted from. `served` is a decision that the HTTP
    server has already given for this event. A message `has_clock` if ticks come by themselves.
    """

    id: str
    root: str
    time: int
    stamp: int
    served: bytes | None = None
    has_clock: bool = False


class HandlerContext(View):
    """Handling one input. All that its handlers do happens together or, if one raises, not at all.

    Ids of outputs and messages come from `scope` and their order, so they are the same on every
    run, whatever the batch sizes or the number of partitions.
    """

    cause: Cause
    time: int  # and `stamp`: the cause's
    stamp: int
    scope: str
    effects: Effects
    _handlers: Mapping[object, Sequence[Handler]]
    _issued: int = 0

    def child(
        self, subject: str, *, owner: str | None = None, tenant: str | None = None
    ) -> "HandlerContext":
        """A context for one of the many things that a paged job visits, with ids of its own."""
        return replace(
            self,
            tenant=self.tenant if tenant is None else tenant,
            owner=self.owner if owner is None else owner,
            scope=derive(self.scope, subject),
            _issued=0,
        )

    def on_behalf_of(self, root: str, time: int, stamp: int, subject: str) -> "HandlerContext":
        """A `child` that acts in the name of an earlier event, as a later page of its job does."""
        child = self.child(subject)
        child.time, child.stamp = time, max(stamp, self.stamp)
        child.cause = Cause(self.cause.id, root, time, child.stamp)
        return child

    def edit(self, table: Table[R], key: str = "", group: str = "") -> R | None:
        """A record that may be mutated until this input has been handled."""
        state, owner = self.state, self.lane.name if table.per_lane else self.owner
        record: Any = state.editable.get(address := (table.kind, self.tenant, owner, group, key))
        if record is None:
            record = state.edit(_as_stored(address), self.lane)
        else:
            state.is_touched = True
        return record  # type: ignore[no-any-return]

    def put(self, table: Table[R], record: R, key: str = "", group: str = "") -> R:
        self.state.put(self.address(table, key, group), self.lane, record)
        return record

    def delete(self, table: Table[Any], key: str = "", group: str = "") -> None:
        if self.state.get(address := self.address(table, key, group)) is not None:
            self.state.put(address, self.lane, None)

    def drop(self, table: Table[Any], key: str = "", group: str = "") -> None:
        """`delete` a row that is known to exist, without loading it."""
        self.state.put(self.address(table, key, group), self.lane, None)

    def delete_group(self, table: Table[Any], group: str = "") -> None:
        for key in self.keys(table, group):
            self.drop(table, key, group)

    def after_days(self, days: float) -> int:
        return self.stamp + round(days * DAY)

    def new_id(self) -> str:
        self._issued += 1
        return derive(self.scope, str(self._issued))

    def emit(self, output: type[Output], /, **fields: Any) -> Json:
        return self.emit_json(
            {
                "id": self.new_id(),
                "type": output.TYPE,
                "time": format_time(self.time),
                "tenant": self.tenant,
                "caused_by": self.cause.root,
                **fields,
            }
        )

    def emit_json(self, output: Json) -> Json:
        self.effects.outputs.append(output)
        return output

    def notify(self, kind: str, message: str, /, **fields: Any) -> None:
        self.emit(
            Notification, **{"kind": kind, "user_id": self.owner, "message": message} | fields
        )

    def announce(self, signal: Signal) -> None:
        """Run the handlers of the signal's class, at once and in this context."""
        for handler in self._handlers.get(type(signal), ()):
            handler(self, signal)

    def send_to_user(self, user_id: str, message: Message) -> None:
        self._send("user", user_id, message, self.new_id())

    def send_to_role(self, role_id: str, message: Message) -> None:
        """The role "" is the tenant."""
        self._send("role", role_id, message, self.new_id())

    def broadcast(self, message: Message, to: Destination = "every_lane") -> None:
        """Reaches every user lane, or every role lane, for `per_lane` tables."""
        self._send(to, "", message, self.new_id())

    def resume(self, message: Message, to: Destination = "this_lane") -> None:
        """Go on with the next page of a job, after the events that are waiting meanwhile.

        At most once for a context. The pages share a scope, so they must emit through `child`.
        """
        self._send(to, self.owner, message, derive(self.cause.id, "next", self.scope), self.scope)

    def _send(
        self,
        to: Destination,
        owner: str,
        message: Message,
        envelope_id: str,
        scope: str | None = None,
    ) -> None:
        self.effects.messages.append(
            Envelope(
                id=envelope_id,
                scope=scope or envelope_id,
                to=to,
                tenant=self.tenant,
                owner=owner,
                root=self.cause.root,
                time=self.time,
                stamp=self.stamp,
                kind=type(message).__name__,
                body=msgspec.Raw(encode(message)),
            )
        )
