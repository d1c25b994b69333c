"""Which starts a dependency holds, in which of its lines, and whose turn is next.

The starts of a caller whose calls keep failing stand aside, so that one bad account with a long
backlog cannot use up everyone's turns.
"""

from math import ceil
from typing import NamedTuple

from habitus.memory.fleet import lines, requests
from habitus.memory.fleet.breaker import LONGEST_PROBE_PAUSE, PROBE_LEASE, Outage
from habitus.memory.fleet.dependencies import Dependency
from habitus.memory.fleet.lines import HELD, Held
from habitus.memory.fleet.messages import Request
from habitus.memory.fleet.pace import Pace
from habitus.memory.kernel.context import HandlerContext
from habitus.schemas.times import SECOND

_LONGEST_DELAY = LONGEST_PROBE_PAUSE  # a start whose moment is further off stays in its line


class Lines(NamedTuple):
    unprotected: str
    safe: str  # to repeat
    writes: str
    safe_aside: str
    writes_aside: str


class Turn(NamedTuple):
    """A start, or else the time at which to look again."""

    held: Held | None = None
    alarm: int | None = None


def lines_of(dependency: Dependency) -> Lines:
    return Lines(*[f"{kind}:{dependency.plugin}" for kind in Lines._fields])


def line_for(dependency: Dependency, request: Request) -> str:
    own = lines_of(dependency)
    if request.protection is None:
        return own.unprotected
    if dependency.outage is None and dependency.keeps_failing(request.caller):
        return own.writes_aside if request.is_write else own.safe_aside
    return own.writes if request.is_write else own.safe


def holds(dependency: Dependency, request: Request, now: int, *, is_new: bool) -> bool:
    """One that is not new has had its turn, and has then waited for a slot."""
    if dependency.is_paused or request.protection is None:
        return dependency.is_paused
    if (outage := dependency.outage) is not None:
        return outage.concerns(request.caller) and outage.probe != request.ticket
    if dependency.pace is None:
        return False
    return is_new or next_moment(dependency) > now + _LONGEST_DELAY


def next_moment(dependency: Dependency) -> float:
    outage, pace = dependency.outage, dependency.pace
    free_at = outage.next_probe_at if outage else pace.next_at if pace else 0
    return max(dependency.not_before, free_at)


def misplaced(ctx: HandlerContext, dependency: Dependency) -> Held | None:
    """The first of a line, if it may belong in another by now."""
    if dependency.is_paused or not dependency.held:
        return None
    for held in filter(None, (lines.first(ctx, line) for line in lines_of(dependency))):
        if requests.is_stale(ctx, held.request) or line_for(dependency, held.request) != held.line:
            return held
    return None


def next_turn(ctx: HandlerContext, dependency: Dependency) -> Turn:
    if dependency.is_paused:
        return Turn()
    own, pace = lines_of(dependency), dependency.pace
    if not dependency.held:
        return Turn(alarm=pace.calm_at if pace and pace.calm_at > ctx.stamp else None)
    if held := lines.first(ctx, own.unprotected):
        return Turn(held)
    if dependency.outage is not None:
        return _next_probe(ctx, dependency, dependency.outage)
    return Turn(lines.first(ctx, *own)) if pace is None else _next_paced(ctx, dependency, pace)


def _next_paced(ctx: HandlerContext, dependency: Dependency, pace: Pace) -> Turn:
    own, ahead = lines_of(dependency), pace.ahead_ms
    if (held := lines.first(ctx, own.safe, own.writes)) is None:
        # Fewer moments are handed out, which leaves room for a start of someone else's.
        held, ahead = lines.first(ctx, own.safe_aside, own.writes_aside), SECOND / pace.per_second
    ahead = min(ahead, _LONGEST_DELAY)
    due = next_moment(dependency) - ahead
    return Turn(held) if due <= ctx.stamp else Turn(alarm=ceil(due + ahead / 2))


def _next_probe(ctx: HandlerContext, dependency: Dependency, outage: Outage) -> Turn:
    """A write that fails cannot be repeated, so it probes only if no other has come by then."""
    if outage.probe is not None and outage.probe_until > ctx.stamp:
        return Turn(alarm=outage.probe_until)
    if outage.probe is not None:
        outage.probe, outage.has_met_silence = None, True
    own, moment = lines_of(dependency), ceil(next_moment(dependency))
    line = own.safe if lines.first(ctx, own.safe) else own.writes
    newest = _newest(ctx, outage, line) if outage.has_met_silence else None
    if line == own.writes:
        due = max(moment, outage.next_write_at)
    else:  # after a silence, a start that is known to be alive is worth waiting for
        due = moment if outage.has_met_silence and newest is None else moment - _LONGEST_DELAY
    if due > ctx.stamp:
        return Turn(alarm=due)
    held = newest or _next_in_turn(ctx, outage, line)
    if newest is not None:  # the others may be as dead as the one that was silent
        outage.newest = []
    outage.probe, outage.probe_until = held.request.ticket, max(moment, ctx.stamp) + PROBE_LEASE
    return Turn(held)


def _newest(ctx: HandlerContext, outage: Outage, line: str) -> Held | None:
    """Those who came before a silent probe may have died with it."""
    found = (ctx.get(HELD, ticket) for ticket in reversed(outage.newest))
    return next((held for held in found if held and held.line == line), None)


def _next_in_turn(ctx: HandlerContext, outage: Outage, line: str) -> Held:
    """Steps take turns, and so do their callers: the fault may lie with one's input or account."""
    waiting = lines.after(ctx, line, outage.last_since)
    others = (one for one in waiting if one.request.caller != outage.last_caller)
    held = next(others, None) or next(lines.after(ctx, line, outage.last_since))
    outage.last_since, outage.last_caller = held.request.since, held.request.caller
    return held
