"""A start's way through the gate: its dependency, the shared limits, and then the shared rates.

It holds no slot while it waits, and one lane sees all starts, so no limit can be exceeded.
"""

from math import ceil

from habitus.memory.fleet import dependencies, history, lines, rates, requests, slots, turns
from habitus.memory.fleet.breaker import PROBE_LEASE
from habitus.memory.fleet.dependencies import DEPENDENCIES, Dependency
from habitus.memory.fleet.lines import Held
from habitus.memory.fleet.messages import Calls, PermitGiven, PermitRefused
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.uows import Permit

OF_A_DEPENDENCY = "dependency:"  # begins the subject of its alarm


class Gate(Record):
    last: int = 0  # numbers both requests and permits
    pages: int = 0  # released so far
    shadow: bool = False


GATE = Table("gate", Gate)


def edit_gate(ctx: HandlerContext) -> Gate:
    return ctx.edit(GATE) or ctx.put(GATE, Gate())


def next_number(ctx: HandlerContext) -> int:
    gate = edit_gate(ctx)
    gate.last += 1
    return gate.last


def dependency_of(ctx: HandlerContext, held: Held) -> Dependency | None:
    return ctx.edit(DEPENDENCIES, held.request.plugin) if held.request.plugin else None


def advance(ctx: HandlerContext, held: Held, *, is_new: bool = False) -> None:
    """A start that has just come, or has left the line of a limit."""
    dependency = dependency_of(ctx, held)
    request = held.request = requests.refreshed(ctx, held.request)
    if dependency and dependency.outage and dependency.outage.probe in request.within:
        dependency.outage.probe = request.ticket  # the probe cannot end before this step has
    if dependency and turns.holds(dependency, request, ctx.stamp, is_new=is_new):
        drop_claims(ctx, held)
        if is_new and dependency.outage:
            dependency.outage.note_arrival(request.ticket)
        _join(ctx, dependency, held)
        release(ctx, dependency)
    else:
        _pass_limits(ctx, held, dependency)


def wake(ctx: HandlerContext, line: str) -> None:
    """Let the starts in a limit's line go on while it has room."""
    room = lines.page_size(ctx)
    while (held := lines.first(ctx, line)) and not lines.is_paging(ctx, line):
        full = None if edit_gate(ctx).shadow else slots.line_to_join(ctx, held)
        if full is not None and full[0] == line:
            return
        if (room := room - 1) < 0:
            lines.go_on_in_pages(ctx, line)
        else:
            advance(ctx, lines.leave(ctx, held))


def release(ctx: HandlerContext, dependency: Dependency, calls: Calls | None = None) -> None:
    """Let go those whom the dependency takes now, and publish how it stands."""
    subject, room = OF_A_DEPENDENCY + dependency.plugin, lines.page_size(ctx)
    while not lines.is_paging(ctx, subject):
        if (room := room - 1) < 0:
            lines.go_on_in_pages(ctx, subject)
        elif held := turns.misplaced(ctx, dependency):
            _join(ctx, dependency, leave(ctx, dependency, held))
        elif (turn := turns.next_turn(ctx, dependency)).held:
            _pass_limits(ctx, leave(ctx, dependency, turn.held), dependency)
        else:
            lines.set_alarm(ctx, subject, turn.alarm)
            break
    dependencies.publish(ctx, dependency)
    history.record(ctx, dependency, calls)


def leave(ctx: HandlerContext, dependency: Dependency | None, held: Held) -> Held:
    """Any line. Returns the start, under the rules that are in force now."""
    held = lines.leave(ctx, held)
    if dependency is not None:
        dependency.held -= held.line in turns.lines_of(dependency)
    held.request = requests.refreshed(ctx, held.request)
    return held


def refuse(ctx: HandlerContext, held: Held, dependency: Dependency | None) -> None:
    ctx.send_to_user(held.request.user_id, PermitRefused(waiter_key=held.request.waiter_key))
    end_probe(ctx, dependency, held.request.ticket)
    drop_claims(ctx, held)


def end_probe(ctx: HandlerContext, dependency: Dependency | None, ticket: str) -> None:
    """If the start of this ticket was the probe, it has told nothing."""
    if dependency and dependency.outage and dependency.outage.probe == ticket:
        dependency.outage.end_probe(ctx.stamp, failed=False)


def drop_claims(ctx: HandlerContext, held: Held) -> None:
    for line in slots.drop_claims(ctx, held):
        if not lines.is_paging(ctx, line):
            lines.go_on_in_pages(ctx, line)


def _join(ctx: HandlerContext, dependency: Dependency, held: Held) -> None:
    request = held.request
    if requests.is_overdue(ctx, request):
        refuse(ctx, held, dependency)
        return
    rule = request.protection.rule if request.protection else None
    lines.join(ctx, held, turns.line_for(dependency, request), rule)
    dependency.held += 1


def _pass_limits(ctx: HandlerContext, held: Held, dependency: Dependency | None) -> None:
    if held.line and requests.is_overdue(ctx, held.request):
        refuse(ctx, held, dependency)
    elif not edit_gate(ctx).shadow and (full := slots.line_to_join(ctx, held)):
        slots.claim_if_passed_over(ctx, held, full[1])
        lines.join(ctx, held, *full)
    else:
        drop_claims(ctx, held)
        _permit(ctx, held, dependency if held.request.protection else None)


def _permit(ctx: HandlerContext, held: Held, dependency: Dependency | None) -> None:
    request, earliest = held.request, float(max(ctx.stamp, held.request.not_before))
    outage, pace = (dependency.outage, dependency.pace) if dependency else (None, None)
    probed = outage if outage and outage.probe == request.ticket else None
    if dependency and pace:
        earliest = max(earliest, pace.take(ctx.stamp, dependency.not_before))
    elif dependency and probed:
        earliest = max(earliest, turns.next_moment(dependency))
    moment, reserved = rates.reserve(ctx, () if edit_gate(ctx).shadow else request.rates, earliest)
    permit = Permit(
        ticket=request.ticket,
        number=next_number(ctx),
        moment=moment,
        rates=reserved,
        plugin=request.plugin if pace or probed else None,
    )
    slots.take(ctx, held, permit)
    if probed:
        probed.probe_until = moment + PROBE_LEASE
    given = PermitGiven(
        waiter_key=request.waiter_key,
        permit=permit,
        at=ctx.stamp,
        held_by=held.held_by + (list(reserved) if moment > ceil(earliest) else []),
        is_probe=probed is not None,
    )
    ctx.send_to_user(request.user_id, given)
