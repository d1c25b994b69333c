"""The lines in which starts are held at the gate, oldest first, and the alarms that move them."""

from collections.abc import Iterator
from itertools import chain, islice

import msgspec

from habitus.memory import ordered
from habitus.memory.fleet.messages import Request
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.messages import Message
from habitus.memory.kernel.tables import Record, Table
from habitus.schemas.times import SECOND

_MOST_A_PAGE, _MOST_LOOKED_AT = 256, 64
_PATIENCE = 60 * SECOND  # for the next page's message, which a restore may have lost
_TICKET_LENGTH = 32


class Held(Record):
    """It is due at its deadline."""

    request: Request
    place: str  # sorts by age, and ends in the ticket
    line: str = ""
    held_by: list[str] = msgspec.field(default_factory=list)  # the keys of rules


class Place(Record):
    pass


class Alarm(Record):
    """`subject` is a dependency or a line. It has a `chain` while it is being released in pages."""

    subject: str
    chain: str | None = None


HELD = Table("held", Held)  # by ticket
PLACES = Table("held_place", Place)  # grouped by line
ALARMS = Table("gate_alarm", Alarm, punctual=True)  # by subject


class ReleasePage(Message):
    subject: str
    chain: str


def page_size(view: View) -> int:
    return min(view.policy.page_size, _MOST_A_PAGE)


def new_held(request: Request, number: int) -> Held:
    return Held(request=request, place=f"{request.since:016}{number:016}{request.ticket}")


def deadline_of(request: Request) -> int | None:
    return request.protection.deadline if request.protection else None


def join(ctx: HandlerContext, held: Held, line: str, rule: str | None) -> None:
    held.line, held.due = line, deadline_of(held.request)
    if rule is not None and rule not in held.held_by:
        held.held_by.append(rule)
    ctx.put(HELD, held, held.request.ticket)
    ctx.put(PLACES, Place(), held.place, line)
    ordered.added(ctx, PLACES, held.place, line)


def leave(ctx: HandlerContext, held: Held) -> Held:
    """Returns it, ready to be changed."""
    held = ctx.edit(HELD, held.request.ticket) or held
    ctx.drop(HELD, held.request.ticket)
    ctx.drop(PLACES, held.place, held.line)
    ordered.removed(ctx, PLACES, held.place, held.line)
    return held


def first(view: View, *lines: str) -> Held | None:
    """The oldest in any of these lines."""
    places = [place for line in lines if (place := ordered.first(view, PLACES, line))]
    return view.get(HELD, min(places)[-_TICKET_LENGTH:]) if places else None


def after(view: View, line: str, since: int) -> Iterator[Held]:
    """The next few who came later than `since`, and then the oldest."""
    places = chain(*(ordered.keys(view, PLACES, line, start) for start in (f"{since + 1:016}", "")))
    tickets = (place[-_TICKET_LENGTH:] for place in islice(places, _MOST_LOOKED_AT))
    return filter(None, (view.get(HELD, ticket) for ticket in tickets))


def is_behind_others(view: View, held: Held, line: str) -> bool:
    return (ordered.first(view, PLACES, line) or held.place) < held.place


def load_page(view: View, *lines: str) -> None:
    """Load together those who are about to be released."""
    places = (
        p for line in lines for p in islice(ordered.keys(view, PLACES, line), page_size(view))
    )
    view.state.prefetch([view.address(HELD, place[-_TICKET_LENGTH:]) for place in places])


def is_paging(view: View, subject: str) -> bool:
    alarm = view.get(ALARMS, subject)
    return alarm is not None and alarm.chain is not None


def set_alarm(ctx: HandlerContext, subject: str, time: int | None) -> None:
    if time is None:
        ctx.delete(ALARMS, subject)
    else:
        ctx.put(ALARMS, Alarm(subject=subject, due=max(time, ctx.stamp + 1)), subject)


def go_on_in_pages(ctx: HandlerContext, subject: str) -> None:
    sender = ctx.child(subject)
    alarm = Alarm(subject=subject, chain=sender.scope, due=ctx.stamp + _PATIENCE)
    ctx.put(ALARMS, alarm, subject)
    sender.resume(ReleasePage(subject=subject, chain=sender.scope))
