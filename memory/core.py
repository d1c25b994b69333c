"""The one entry to the core. Workers and the simulator both call it, so they cannot disagree."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec

from habitus.memory import prefetching
from habitus.memory.features import WIRING
from habitus.memory.kernel.context import Cause, Effects, Handler, HandlerContext
from habitus.memory.kernel.messages import (
    CLOCK,
    EVERY_TENANT,
    Clock,
    Envelope,
    Message,
    Suspect,
    Sweep,
)
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import TABLES, Address, Lane, SourceError, encode
from habitus.schemas.dead_letters import dead_letter, with_original
from habitus.schemas.envelope import Event, Tick
from habitus.schemas.errors import Refusal, blame
from habitus.schemas.ids import derive
from habitus.schemas.policy import Policy
from habitus.schemas.times import HOUR, format_time

_HANDLERS: dict[object, list[Handler]] = {Tick: [lambda ctx, _: ctx.tell_every_lane(Sweep())]}
for _subject, _handler in WIRING:
    _HANDLERS.setdefault(_subject, []).append(_handler)
_LETTERS = {
    kind.__name__: msgspec.json.Decoder(kind).decode
    for kind in _HANDLERS
    if isinstance(kind, type) and issubclass(kind, Message)
}


class Core:
    """Applies one input at a time. A `Refusal` means that nothing changed.

    `arrived` is the broker's time for the input when the clock is on. It then acts as a tick
    just before the input, so that no event, however old or wrongly dated, is stamped otherwise.
    The caller drops repeats, and delivers the mail.
    """

    def __init__(self, state: State, policy: Policy) -> None:
        self.state, self.policy = state, policy

    def prefetch(self, events: Sequence[Event]) -> None:
        """Load together what nearly every event is going to read."""
        with _leaving_faults_to_the_turn():
            prefetching.for_events(self.state, self.policy, events)

    def prefetch_messages(self, mail: Sequence[Envelope]) -> None:
        """As `prefetch`, for the letters that are about to be delivered."""
        letters = []
        for one in mail:
            if one.kind in prefetching.LETTERS:
                with suppress(msgspec.DecodeError):  # `deliver` refuses it
                    letters.append((one, _LETTERS[one.kind](one.body)))
        with _leaving_faults_to_the_turn():
            prefetching.for_letters(self.state, letters)

    def apply(
        self, lane: Lane, event: Event, *, arrived: int | None = None, served: bytes | None = None
    ) -> Effects:
        if arrived is not None and type(event) is Tick:
            raise Refusal("invalid_event", "type: only workers send ticks while the clock is on")
        tenant, event_id, time = event.tenant, event.id, event.time
        clock = self._clock(lane, tenant)
        stamp = _stamp(clock, time if arrived is None else arrived)
        cause = Cause(event_id, event_id, time, stamp, served)
        scope = f"event\x00{tenant}\x00{event.user_id}\x00{event_id}"
        ctx = self._turn(lane, tenant, event.home[1], cause, scope)
        if clock is not None and clock.wary_until is not None and time < clock.wary_until:
            self._attempt(ctx, Suspect, Suspect(event))
        self._attempt(ctx, type(event), event)
        return ctx.effects

    def deliver(self, lane: Lane, mail: Envelope, *, arrived: int | None = None) -> Effects:
        stamp = _stamp(self._clock(lane, mail.tenant), mail.stamp if arrived is None else arrived)
        cause = Cause(mail.id, mail.root, mail.time, stamp)
        ctx = self._turn(lane, mail.tenant, mail.owner, cause, mail.scope)
        if mail.kind == Sweep.__name__:
            self._sweep(ctx)
            return ctx.effects
        try:
            letter = _LETTERS[mail.kind](mail.body)
        except (KeyError, msgspec.DecodeError):
            raise Refusal("internal_error", f"this version cannot read a {mail.kind}") from None
        self._attempt(ctx, type(letter), letter)
        return ctx.effects

    def _clock(self, lane: Lane, tenant: str) -> Clock | None:
        clock: Clock | None = self.state.get((CLOCK.kind, tenant, lane.name, "", ""))
        return clock

    def _turn(
        self, lane: Lane, tenant: str, owner: str, cause: Cause, scope: str
    ) -> HandlerContext:
        return HandlerContext(
            self.state, self.policy, lane, tenant, owner, cause, scope, Effects(), _HANDLERS
        )

    def _attempt(self, ctx: HandlerContext, subject: object, value: object) -> None:
        outputs, mail = len(ctx.effects.outputs), len(ctx.effects.mail)
        try:
            for handler in _HANDLERS[subject]:
                handler(ctx, value)
        except SourceError:
            raise
        except Exception as error:
            self.state.undo()
            del ctx.effects.outputs[outputs:], ctx.effects.mail[mail:]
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
        for address in page:
            self._handle_due(
                ctx.about(derive(*address), tenant=address[1], owner=address[2]), address
            )
        if len(page) == self.policy.page_size:
            ctx.resume(Sweep())
        elif ctx.lane.side == "user":
            ctx.resume(Sweep(), to="role_lane")

    def _handle_due(self, ctx: HandlerContext, address: Address) -> None:
        if not self._is_due(address, ctx.time):
            return
        try:
            self._attempt(ctx, TABLES[address[0]], self.state.get(address))
        except Refusal as refusal:
            tick = {"id": ctx.cause.root, "tenant": ctx.tenant, "time": format_time(ctx.time)}
            letter = dead_letter(refusal, encode(tick), {"row": list(address)}, ctx.time)
            ctx.emit_whole(with_original(letter, encode(tick)))
        if self._is_due(address, ctx.time):
            # One row that cannot be handled must not hold up those behind it.
            self.state.edit(address, ctx.lane).due = ctx.time + HOUR
            self.state.keep()

    def _is_due(self, address: Address, now: int) -> bool:
        record = self.state.get(address)
        return record is not None and record.due is not None and record.due <= now


def _stamp(clock: Clock | None, time: int) -> int:
    return time if clock is None or time > clock.latest_tick else clock.latest_tick


@contextmanager
def _leaving_faults_to_the_turn() -> Iterator[None]:
    """A bug costs one event, so it must not stop a batch before that event's turn has come."""
    try:
        yield
    except SourceError:
        raise
    except Exception:
        return
