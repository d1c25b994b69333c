"""The tenant's gate: it says when a start may go on that others' starts have a bearing on.

A start passes its dependency, then the shared limits, and then takes its moment of the shared
rates. It holds nothing while it waits, and one lane sees all of them, so no limit can be exceeded.
"""

from math import ceil

from habitus.memory.fleet import dependencies, history, lines, rates, slots
from habitus.memory.fleet.breaker import LONGEST_PROBE_PAUSE, PROBE_LEASE, Outage
from habitus.memory.fleet.dependencies import DEPENDENCIES, Dependency, edit_dependency
from habitus.memory.fleet.lines import ALARMS, HELD, Alarm, Held, ReleasePage
from habitus.memory.fleet.messages import (
    Calls,
    CallsEnded,
    PermitGiven,
    PermitRefused,
    PermitWanted,
    Request,
    RequestWithdrawn,
)
from habitus.memory.fleet.slots import SharedSlot
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.lifecycle import SharedRuleRevised
from habitus.memory.rules.types import ParallelLimit, ProtectDependency
from habitus.memory.uows import Permit
from habitus.schemas.dependencies import DependencyPaused, DependencyResumed
from habitus.schemas.rules import ShadowModeSet

_DEPENDENCY = "dependency:"
_LONGEST_DELAY = LONGEST_PROBE_PAUSE  # a dependency holds a start whose moment is further off


class Gate(Record):
    last: int = 0  # numbers both requests and permits
    shadow: bool = False


GATE = Table("gate", Gate)


def admit(ctx: HandlerContext, message: PermitWanted) -> None:
    request = message.request
    if ctx.get(HELD, request.ticket) is None:  # or it has asked again
        _advance(ctx, lines.new_held(request, _next_number(ctx)), is_new=True)


def withdraw(ctx: HandlerContext, message: RequestWithdrawn) -> None:
    if held := ctx.get(HELD, message.ticket):
        _give_up(ctx, held)


def time_out(ctx: HandlerContext, held: Held) -> None:
    ctx.send_to_user(held.request.user_id, PermitRefused(waiter_key=held.request.waiter_key))
    _give_up(ctx, held)


def take_back(ctx: HandlerContext, message: CallsEnded) -> None:
    """What the calls say comes first, so that a slot that they free sends nobody into an outage."""
    calls, permit = message.calls, message.permit
    plugin = calls.plugin if calls else permit and permit.plugin
    dependency = edit_dependency(ctx, plugin) if plugin else None
    if dependency and calls and not _gate(ctx).shadow:
        dependencies.learn(dependency, calls, permit, ctx.stamp, _gate(ctx).last + 1)
    if permit is not None:
        _end_probe(ctx, dependency, permit.ticket)
        if message.is_unused:
            rates.give_back(ctx, permit.rates)
        for line in slots.give_back(ctx, permit):
            _wake(ctx, line)
    if dependency is not None:
        _release(ctx, dependency, calls)


def end_lease(ctx: HandlerContext, slot: SharedSlot) -> None:
    for line in slots.end_lease(ctx, slot):
        _wake(ctx, line)


def pause(ctx: HandlerContext, event: DependencyPaused) -> None:
    dependency = edit_dependency(ctx, event.plugin)
    dependency.is_paused = True
    _release(ctx, dependency)


def resume(ctx: HandlerContext, event: DependencyResumed) -> None:
    if (dependency := ctx.edit(DEPENDENCIES, event.plugin)) is None:
        return
    has_piled_up = dependency.is_paused and lines.first(ctx, *_lines_of(dependency)[1:])
    if dependency.outage or (has_piled_up and not dependency.pace):
        dependencies.recover(dependency, ctx.stamp, _gate(ctx).last + 1)
        dependency.recent = []
    dependency.is_paused = False
    _release(ctx, dependency)


def follow_rule(ctx: HandlerContext, changed: SharedRuleRevised) -> None:
    if (before := changed.before) is None:
        return
    if before.rule_type == ParallelLimit.NAME:
        _wake(ctx, slots.line_of(before.key))
    elif before.rule_type == ProtectDependency.NAME:
        now = own_rules(ctx).active(before.key, ctx.time)
        if now is None or not now.protects:
            _unprotect(ctx, before.key)


def follow_shadow_mode(ctx: HandlerContext, event: ShadowModeSet) -> None:
    if event.enabled or ctx.get(GATE):
        _gate(ctx).shadow = event.enabled
    if event.enabled:
        _unprotect(ctx, None)
        for rule in own_rules(ctx).all_live():
            if isinstance(rule.type, ParallelLimit):
                _wake(ctx, slots.line_of(rule.key))


def release_page(ctx: HandlerContext, page: ReleasePage) -> None:
    if (alarm := ctx.get(ALARMS, page.subject)) and alarm.chain == page.chain:
        ring(ctx, alarm)


def ring(ctx: HandlerContext, alarm: Alarm) -> None:
    ctx.drop(ALARMS, alarm.subject)
    if alarm.subject.startswith(_DEPENDENCY):
        dependency = edit_dependency(ctx, alarm.subject.removeprefix(_DEPENDENCY))
        if alarm.chain:
            lines.load_page(ctx, *_lines_of(dependency))
        _release(ctx, dependency)
    else:
        lines.load_page(ctx, alarm.subject)
        _wake(ctx, alarm.subject)


def forget_dependency(ctx: HandlerContext, stored: Dependency) -> None:
    dependency = edit_dependency(ctx, stored.plugin)
    dependencies.reset(dependency)
    _release(ctx, dependency)
    if not dependency.held:
        ctx.drop(DEPENDENCIES, stored.plugin)


def _gate(ctx: HandlerContext) -> Gate:
    return ctx.edit(GATE) or ctx.put(GATE, Gate())


def _next_number(ctx: HandlerContext) -> int:
    gate = _gate(ctx)
    gate.last += 1
    return gate.last


def _unprotect(ctx: HandlerContext, rule: str | None) -> None:
    for stored in ctx.scan(DEPENDENCIES):
        if rule in (None, stored.rule) and (stored.outage or stored.pace):
            dependencies.reset(dependency := edit_dependency(ctx, stored.plugin))
            _release(ctx, dependency)


def _give_up(ctx: HandlerContext, held: Held) -> None:
    lines.leave(ctx, held)
    plugin = held.request.plugin
    if plugin and (dependency := ctx.edit(DEPENDENCIES, plugin)):
        dependency.held -= held.line in _lines_of(dependency)
        _end_probe(ctx, dependency, held.request.ticket)
        _release(ctx, dependency)


def _end_probe(ctx: HandlerContext, dependency: Dependency | None, ticket: str) -> None:
    if dependency and dependency.outage and dependency.outage.probe == ticket:
        dependency.outage.end_probe(ctx.stamp, failed=False)


def _lines_of(dependency: Dependency) -> tuple[str, str, str]:
    """Of the starts that no rule protects, of those that are safe to repeat, and of the writes."""
    return f"open:{dependency.plugin}", f"safe:{dependency.plugin}", f"write:{dependency.plugin}"


def _advance(ctx: HandlerContext, held: Held, *, is_new: bool = False) -> None:
    """A start that has just come, or has left the line of a limit."""
    request = held.request
    dependency = ctx.edit(DEPENDENCIES, request.plugin) if request.plugin else None
    if dependency and dependency.outage and dependency.outage.probe in request.within:
        dependency.outage.probe = request.ticket  # the probe cannot end before this step has
    if dependency is None or not _holds(ctx, dependency, request, is_new=is_new):
        _pass_limits(ctx, held, dependency)
        return
    protection, (unprotected, safe, writes) = request.protection, _lines_of(dependency)
    line = unprotected if protection is None else writes if protection.is_write else safe
    lines.join(ctx, held, line, protection.rule if protection else None)
    dependency.held += 1
    _release(ctx, dependency)


def _holds(ctx: HandlerContext, dependency: Dependency, request: Request, *, is_new: bool) -> bool:
    if dependency.is_paused or request.protection is None:
        return dependency.is_paused
    if (outage := dependency.outage) is not None:
        return outage.concerns(request.caller) and outage.probe != request.ticket
    if dependency.pace is None:
        return False
    return is_new or _next_moment(dependency) > ctx.stamp + _LONGEST_DELAY


def _next_moment(dependency: Dependency) -> float:
    outage, pace = dependency.outage, dependency.pace
    return max(
        dependency.not_before, outage.next_probe_at if outage else pace.next_at if pace else 0
    )


def _pass_limits(ctx: HandlerContext, held: Held, dependency: Dependency | None) -> None:
    if not _gate(ctx).shadow and (full := slots.line_to_join(ctx, held)):
        lines.join(ctx, held, *full)
    else:
        _permit(ctx, held, dependency)


def _permit(ctx: HandlerContext, held: Held, dependency: Dependency | None) -> None:
    request, earliest = held.request, float(max(ctx.stamp, held.request.not_before))
    outage = dependency and request.protection and dependency.outage
    probed = outage if outage and outage.probe == request.ticket else None
    plugin = None
    if dependency and request.protection and (dependency.pace or probed):
        plugin, moment = dependency.plugin, _next_moment(dependency)
        if dependency.pace is not None:
            moment = dependency.pace.take(ctx.stamp, dependency.not_before)
        earliest = max(earliest, moment)
    moment, reserved = rates.reserve(ctx, request.rates, earliest)
    permit = Permit(
        ticket=request.ticket,
        number=_next_number(ctx),
        moment=moment,
        rates=reserved,
        plugin=plugin,
    )
    slots.take(ctx, held, permit)
    if probed:
        probed.probe_until = moment + PROBE_LEASE
    held_by = held.held_by + (list(reserved) if moment > ceil(earliest) else [])
    given = PermitGiven(
        waiter_key=request.waiter_key,
        permit=permit,
        at=ctx.stamp,
        held_by=held_by,
        is_probe=probed is not None,
    )
    ctx.send_to_user(request.user_id, given)


def _wake(ctx: HandlerContext, line: str) -> None:
    """Let the starts in a limit's line go on while it has room."""
    room = lines.page_size(ctx)
    while (held := lines.first(ctx, line)) and not lines.is_paging(ctx, line):
        full = None if _gate(ctx).shadow else slots.line_to_join(ctx, held)
        if full is not None and full[0] == line:
            return
        if (room := room - 1) < 0:
            lines.go_on_in_pages(ctx, line)
        else:
            _advance(ctx, lines.leave(ctx, held))


def _release(ctx: HandlerContext, dependency: Dependency, calls: Calls | None = None) -> None:
    """Let go those whom the dependency takes now, and publish how it stands."""
    subject, room = _DEPENDENCY + dependency.plugin, lines.page_size(ctx)
    while not lines.is_paging(ctx, subject):
        held, alarm = _next_to_go(ctx, dependency)
        if held is None:
            lines.set_alarm(ctx, subject, alarm)
            break
        if (room := room - 1) < 0:
            lines.go_on_in_pages(ctx, subject)
        else:
            dependency.held -= 1
            _pass_limits(ctx, lines.leave(ctx, held), dependency)
    dependencies.publish(ctx, dependency)
    history.record(ctx, dependency, calls)


def _next_to_go(ctx: HandlerContext, dependency: Dependency) -> tuple[Held | None, int | None]:
    """A start, or else the time at which to look again."""
    if dependency.is_paused:
        return None, None
    (unprotected, safe, writes), pace = _lines_of(dependency), dependency.pace
    if not dependency.held:
        return None, pace.calm_at if pace and pace.calm_at > ctx.stamp else None
    if not (dependency.outage or pace):
        return lines.first(ctx, unprotected, safe, writes), None
    if held := lines.first(ctx, unprotected):
        return held, None
    if dependency.outage is not None:
        return _next_probe(ctx, dependency, dependency.outage)
    ahead = min(pace.ahead_ms if pace else 0, _LONGEST_DELAY)
    if (due := _next_moment(dependency) - ahead) > ctx.stamp:
        return None, ceil(due + ahead / 2)
    return lines.first(ctx, safe, writes), None


def _next_probe(
    ctx: HandlerContext, dependency: Dependency, outage: Outage
) -> tuple[Held | None, int | None]:
    """A write that fails cannot be repeated, so it probes only if no other has come by then."""
    if outage.probe is not None and outage.probe_until > ctx.stamp:
        return None, outage.probe_until
    _, safe, writes = _lines_of(dependency)
    is_safe, moment = lines.first(ctx, safe) is not None, ceil(_next_moment(dependency))
    if (due := moment - (_LONGEST_DELAY if is_safe else 0)) > ctx.stamp:
        return None, due
    # They take turns, and so do their callers: the fault may lie with one's input or account.
    for held in lines.after(ctx, safe if is_safe else writes, outage.last_since):
        if held.request.caller != outage.last_caller:
            break
    else:
        held = next(lines.after(ctx, safe if is_safe else writes, outage.last_since))
    outage.last_since, outage.last_caller = held.request.since, held.request.caller
    outage.probe, outage.probe_until = held.request.ticket, max(moment, ctx.stamp) + PROBE_LEASE
    return held, None
