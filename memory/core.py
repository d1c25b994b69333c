"""The one entry to the core. Every driver calls it, so they cannot disagree."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from habitus.memory.kernel.agent import Topology
from habitus.memory.kernel.context import Cause, Effects, HandlerContext, View
from habitus.memory.kernel.messages import (
    CLOCK,
    EVERY_TENANT,
    Backdated,
    Clock,
    Envelope,
    Message,
    Sweep,
)
from habitus.memory.kernel.prefetch import ReadSet, load_batch
from habitus.memory.kernel.state import State
from habitus.memory.kernel.sweeps import MOST_OUTPUTS, RoleRowsDue, RowsDue
from habitus.memory.kernel.tables import TABLES, Address, Lane, SourceError, encode
from habitus.schemas.dead_letters import dead_letter, with_original
from habitus.schemas.envelope import Event, Tick
from habitus.schemas.errors import Refusal, blame
from habitus.schemas.ids import derive
from habitus.schemas.policy import Policy
from habitus.schemas.times import HOUR, format_time


class Core:
    """Applies one input at a time. A `Refusal` means that nothing changed.

    `arrived` is the broker's time for the input when the clock is on. It then acts as a tick
    just before the input, so that no event, however old or wrongly dated, is stamped otherwise.
    The caller drops repeats, and delivers the messages.
    """

    def __init__(self, state: State, policy: Policy, topology: Topology) -> None:
        self.state, self.policy = state, policy
        self._topology, self._handlers = topology, topology.handlers

    def prefetch(self, events: Sequence[Event], lanes: Iterable[tuple[str, Lane]] = ()) -> None:
        """Load together what the agents are going to read for these events.

        `lanes` are the user lanes that they come on, each with a tenant that it has events of.
        """
        reads, kinds = ReadSet(self.state, self.policy), self._topology.preloaded_kinds
        batch: defaultdict[type[Event], list[Event]] = defaultdict(list)
        for event in events:
            batch[type(event)].append(event)
        of_users = (some for kind, some in batch.items() if kind.SIDE != "role")
        users = {(event.tenant, event.user_id) for some in of_users for event in some}
        reads.users = [reads.view(*user) for user in users]
        reads.groups = {(kind, tenant, user, "") for tenant, user in users for kind in kinds}
        kinds = self._topology.preloaded_lane_kinds
        reads.lanes = [View(self.state, self.policy, lane, tenant, "") for tenant, lane in lanes]
        reads.groups |= {(k, one.tenant, one.lane.name, "") for one in reads.lanes for k in kinds}
        self._load(reads, batch)

    def prefetch_messages(self, envelopes: Sequence[Envelope]) -> None:
        """As `prefetch`, for the messages that are about to be delivered."""
        batch: defaultdict[type, list[tuple[Envelope, Message]]] = defaultdict(list)
        for envelope in envelopes:
            if envelope.kind in self._topology.prefetched_messages:
                try:
                    message = self._topology.decoders[envelope.kind](envelope.body)
                except msgspec.DecodeError:
                    continue  # `deliver` refuses it
                batch[type(message)].append((envelope, message))
        self._load(ReadSet(self.state, self.policy), batch)

    def apply(
        self, lane: Lane, event: Event, arrived: int | None = None, served: bytes | None = None
    ) -> Effects:
        state, kind = self.state, type(event)
        if kind is Tick and arrived is not None:
            raise Refusal("invalid_event", "type: only workers send ticks while the clock is on")
        tenant, user_id, event_id, time = event.tenant, event.user_id, event.id, event.time
        clock = state.get((CLOCK.kind, tenant, lane.name, "", ""))
        stamp = _stamp(clock, time if arrived is None else arrived)
        ctx = HandlerContext(
            state,
            self.policy,
            lane,
            tenant,
            user_id if kind.SIDE == "user" else event.home[1],
            Cause(event_id, event_id, time, stamp, served),
            time,
            stamp,
            f"event\x00{tenant}\x00{user_id}\x00{event_id}",
            Effects([], []),
            self._handlers,
        )
        if clock is not None and clock.wary_until is not None and time < clock.wary_until:
            self._handle(ctx, Backdated, Backdated(event))
        self._handle(ctx, kind, event)
        return ctx.effects

    def deliver(self, lane: Lane, envelope: Envelope, *, arrived: int | None = None) -> Effects:
        clock = self.state.get((CLOCK.kind, envelope.tenant, lane.name, "", ""))
        stamp = _stamp(clock, envelope.stamp if arrived is None else arrived)
        ctx = HandlerContext(
            self.state,
            self.policy,
            lane,
            envelope.tenant,
            envelope.owner,
            Cause(envelope.id, envelope.root, envelope.time, stamp, None, arrived is not None),
            envelope.time,
            stamp,
            envelope.scope,
            Effects([], []),
            self._handlers,
        )
        if envelope.kind == Sweep.__name__:
            self._sweep(ctx)
            return ctx.effects
        try:
            message = self._topology.decoders[envelope.kind](envelope.body)
        except (KeyError, msgspec.DecodeError):
            raise Refusal("internal_error", f"this version cannot read a {envelope.kind}") from None
        self._handle(ctx, type(message), message)
        return ctx.effects

    def _load(self, reads: ReadSet, batch: Mapping[Any, list[Any]]) -> None:
        try:
            reads.load()  # what is preloaded may say what else is needed
            load_batch(reads, batch, self._topology.prefetches)
        except SourceError:
            raise
        except Exception:
            return  # a bug must cost only the event that meets it, not the whole batch

    def _handle(self, ctx: HandlerContext, subject: object, value: object) -> None:
        """A failure leaves the effects as they are, for the caller to drop."""
        try:
            for handler in self._handlers[subject]:
                handler(ctx, value)
        except SourceError:
            raise
        except Exception as error:
            self.state.undo()
            raise (error if isinstance(error, Refusal) else blame(error)) from None
        self.state.keep()

    def _sweep(self, ctx: HandlerContext) -> None:
        """One page of what is due. Users go first, since what they do may touch a role's entry."""
        tenant = None if ctx.tenant == EVERY_TENANT else ctx.tenant
        if tenant is not None:
            clock = ctx.edit(CLOCK) or ctx.put(CLOCK, Clock(latest_tick=ctx.time))
            clock.latest_tick = max(ctx.time, clock.latest_tick)
            self.state.keep()
        page = self.state.due(ctx.lane, tenant, ctx.time, self.policy.page_size)
        self.state.prefetch(page)
        if page:
            signal = RowsDue if ctx.lane.side == "user" else RoleRowsDue
            with suppress(Refusal):  # a row that cannot be read is refused below
                self._handle(ctx, signal, signal(page))
        for address in page:
            if len(ctx.effects.outputs) >= MOST_OUTPUTS:
                ctx.resume(Sweep())
                return
            self._handle_due(
                ctx.child(derive(*address), tenant=address[1], owner=address[2]), address
            )
        if len(page) == self.policy.page_size:
            ctx.resume(Sweep())
        elif ctx.lane.side == "user":
            ctx.resume(Sweep(), to="role_lane")

    def _handle_due(self, ctx: HandlerContext, address: Address) -> None:
        if not self._is_due(address, ctx.time):
            return
        outputs, messages = len(ctx.effects.outputs), len(ctx.effects.messages)
        try:
            self._handle(ctx, TABLES[address[0]], self.state.get(address))
        except Refusal as refusal:
            del ctx.effects.outputs[outputs:], ctx.effects.messages[messages:]
            tick = {"id": ctx.cause.root, "tenant": ctx.tenant, "time": format_time(ctx.time)}
            letter = dead_letter(refusal, encode(tick), {"row": list(address)}, ctx.time)
            ctx.emit_json(with_original(letter, encode(tick)))
        if self._is_due(address, ctx.time):
            # One row that cannot be handled must not hold up those behind it.
            self.state.edit(address, ctx.lane).due = ctx.time + HOUR
            self.state.keep()

    def _is_due(self, address: Address, now: int) -> bool:
        record = self.state.get(address)
        return record is not None and record.due is not None and record.due <= now


def _stamp(clock: Clock | None, time: int) -> int:
    return time if clock is None or time > clock.latest_tick else clock.latest_tick
