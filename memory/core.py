"""The one entry to the core. Workers and the simulator both call it, so they cannot disagree."""

from collections.abc import Sequence

import msgspec

from habitus.memory.features import WIRING
from habitus.memory.kernel.letters import CLOCK, EVERY_TENANT, Clock, Letter, Mail, Sweep
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import TABLES, Address, Lane, SourceError, encode, short
from habitus.memory.kernel.turn import Cause, Effects, Handler, Turn
from habitus.memory.rules.profiles import PROFILES
from habitus.memory.rules.records import RULES
from habitus.memory.uows import UOWS
from habitus.schemas.dead_letters import dead_letter, with_original
from habitus.schemas.envelope import Event, Tick
from habitus.schemas.errors import Refusal, blame
from habitus.schemas.ids import derive
from habitus.schemas.policy import Policy
from habitus.schemas.times import HOUR, format_time

_HANDLERS: dict[object, list[Handler]] = {Tick: [lambda turn, _: turn.tell_every_lane(Sweep())]}
for _subject, _handler in WIRING:
    _HANDLERS.setdefault(_subject, []).append(_handler)
_LETTERS = {
    kind.__name__: msgspec.json.Decoder(kind).decode
    for kind in _HANDLERS
    if isinstance(kind, type) and issubclass(kind, Letter)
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
        users = {(event.tenant, event.user_id) for event in events}
        self.state.prefetch_groups(
            (table.kind, *user, "") for user in users for table in (RULES, PROFILES)
        )
        self.state.prefetch(
            (UOWS.kind, event.tenant, event.user_id, "", short(event.uow_id))
            for event in events
            if event.uow_id is not None
        )

    def apply(
        self, lane: Lane, event: Event, *, arrived: int | None = None, served: bytes | None = None
    ) -> Effects:
        if arrived is not None and isinstance(event, Tick):
            raise Refusal("invalid_event", "type: only workers send ticks while the clock is on")
        stamp = self._stamp(lane, event.tenant, event.time if arrived is None else arrived)
        cause = Cause(event.id, event.id, event.time, stamp, served)
        scope = f"event\x00{event.tenant}\x00{event.user_id}\x00{event.id}"
        turn = self._turn(lane, event.tenant, event.home[1], cause, scope)
        self._attempt(turn, type(event), event)
        return turn.effects

    def deliver(self, lane: Lane, mail: Mail, *, arrived: int | None = None) -> Effects:
        stamp = self._stamp(lane, mail.tenant, mail.stamp if arrived is None else arrived)
        cause = Cause(mail.id, mail.root, mail.time, stamp)
        turn = self._turn(lane, mail.tenant, mail.owner, cause, mail.scope)
        if mail.kind == Sweep.__name__:
            self._sweep(turn)
            return turn.effects
        try:
            letter = _LETTERS[mail.kind](mail.body)
        except (KeyError, msgspec.DecodeError):
            raise Refusal("internal_error", f"this version cannot read a {mail.kind}") from None
        self._attempt(turn, type(letter), letter)
        return turn.effects

    def _stamp(self, lane: Lane, tenant: str, time: int) -> int:
        clock: Clock | None = self.state.get((CLOCK.kind, tenant, lane.name, "", ""))
        return time if clock is None else max(time, clock.latest_tick)

    def _turn(self, lane: Lane, tenant: str, owner: str, cause: Cause, scope: str) -> Turn:
        return Turn(
            self.state,
            self.policy,
            lane,
            tenant,
            owner,
            cause=cause,
            scope=scope,
            effects=Effects(),
            handlers=_HANDLERS,
        )

    def _attempt(self, turn: Turn, subject: object, value: object) -> None:
        outputs, mail = len(turn.effects.outputs), len(turn.effects.mail)
        try:
            for handler in _HANDLERS[subject]:
                handler(turn, value)
        except SourceError:
            raise
        except Exception as error:
            self.state.undo()
            del turn.effects.outputs[outputs:], turn.effects.mail[mail:]
            raise (error if isinstance(error, Refusal) else blame(error)) from None
        self.state.keep()

    def _sweep(self, turn: Turn) -> None:
        """One page of what is due. Users go first, since what they do may touch a role's entry."""
        tenant = None if turn.tenant == EVERY_TENANT else turn.tenant
        if tenant is not None:
            clock = turn.get(CLOCK)
            turn.put(
                CLOCK, Clock(latest_tick=max(turn.time, clock.latest_tick if clock else turn.time))
            )
            self.state.keep()
        page = self.state.due(turn.lane, tenant, turn.time, self.policy.page_size)
        self.state.prefetch(page)
        for address in page:
            self._handle_due(
                turn.about(derive(*address), tenant=address[1], owner=address[2]), address
            )
        if len(page) == self.policy.page_size:
            turn.resume(Sweep())
        elif turn.lane.side == "user":
            turn.resume(Sweep(), to="role_lane")

    def _handle_due(self, turn: Turn, address: Address) -> None:
        if not self._is_due(address, turn.time):
            return
        try:
            self._attempt(turn, TABLES[address[0]], self.state.get(address))
        except Refusal as refusal:
            tick = {"id": turn.cause.root, "tenant": turn.tenant, "time": format_time(turn.time)}
            letter = dead_letter(refusal, encode(tick), {"row": list(address)}, turn.time)
            turn.emit_whole(with_original(letter, encode(tick)))
        if self._is_due(address, turn.time):
            # One row that cannot be handled must not hold up those behind it.
            self.state.edit(address, turn.lane).due = turn.time + HOUR
            self.state.keep()

    def _is_due(self, address: Address, now: int) -> bool:
        record = self.state.get(address)
        return record is not None and record.due is not None and record.due <= now
