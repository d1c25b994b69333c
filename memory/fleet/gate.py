"""The tenant's gate says when a start may go on that others' starts have a bearing on.

These are its inputs: requests and endings, an operator's changes, and its own alarms.
"""

from habitus.memory.fleet import dependencies, lines, passage, rates, requests, slots, turns
from habitus.memory.fleet.dependencies import DEPENDENCIES, Dependency, edit_dependency
from habitus.memory.fleet.lines import ALARMS, HELD, Alarm, Held, ReleasePage
from habitus.memory.fleet.messages import CallsEnded, PermitDelayed, PermitWanted, RequestWithdrawn
from habitus.memory.fleet.passage import GATE, OF_A_DEPENDENCY, edit_gate
from habitus.memory.fleet.slots import SharedSlot
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.lifecycle import SharedRuleRevised
from habitus.memory.rules.types import ParallelLimit, ProtectDependency
from habitus.schemas.dependencies import DependencyPaused, DependencyResumed
from habitus.schemas.rules import ShadowModeSet

_PAGES_AT_A_STRETCH, _REST_MS = 4, 100


def admit(ctx: HandlerContext, message: PermitWanted) -> None:
    request = message.request
    if ctx.get(HELD, request.ticket) is None:  # or it has asked again
        passage.advance(ctx, lines.new_held(request, passage.next_number(ctx)), is_new=True)


def withdraw(ctx: HandlerContext, message: RequestWithdrawn) -> None:
    if held := ctx.get(HELD, message.ticket):
        dependency = passage.dependency_of(ctx, held)
        passage.drop_claims(ctx, passage.leave(ctx, dependency, held))
        if dependency is not None:
            passage.end_probe(ctx, dependency, message.ticket)
            passage.release(ctx, dependency)


def time_out(ctx: HandlerContext, stored: Held) -> None:
    held = ctx.edit(HELD, stored.request.ticket) or stored
    if not requests.is_overdue(ctx, request := requests.refreshed(ctx, held.request)):
        held.due = lines.deadline_of(request)  # its rule has changed
        return
    dependency = passage.dependency_of(ctx, held)
    passage.refuse(ctx, passage.leave(ctx, dependency, held), dependency)
    if dependency is not None:
        passage.release(ctx, dependency)


def take_back(ctx: HandlerContext, message: CallsEnded) -> None:
    """What the calls say comes first, so that a slot that they free sends nobody into an outage."""
    calls, permit = message.calls, message.permit
    plugin = calls.plugin if calls else permit and permit.plugin
    dependency = edit_dependency(ctx, plugin) if plugin else None
    if dependency and calls and not (gate := edit_gate(ctx)).shadow:
        dependencies.learn(dependency, calls, permit, ctx.stamp, gate.last + 1)
    if permit is not None:
        passage.end_probe(ctx, dependency, permit.ticket)
        if message.is_unused:
            rates.give_back(ctx, permit.rates)
        for line in slots.give_back(ctx, permit):
            passage.wake(ctx, line)
    if dependency is not None:
        passage.release(ctx, dependency, calls)


def extend_leases(ctx: HandlerContext, message: PermitDelayed) -> None:
    slots.extend_leases(ctx, message.permit)


def end_lease(ctx: HandlerContext, slot: SharedSlot) -> None:
    for line in slots.end_lease(ctx, slot):
        passage.wake(ctx, line)


def pause(ctx: HandlerContext, event: DependencyPaused) -> None:
    dependency = edit_dependency(ctx, event.plugin)
    dependency.is_paused = True
    passage.release(ctx, dependency)


def resume(ctx: HandlerContext, event: DependencyResumed) -> None:
    if (dependency := ctx.edit(DEPENDENCIES, event.plugin)) is None:
        return
    lines.load_page(ctx, *turns.lines_of(dependency))
    if dependency.outage or (not dependency.pace and _holds_the_protected(ctx, dependency)):
        dependencies.recover(dependency, ctx.stamp, edit_gate(ctx).last + 1)
        dependency.recent = []
    dependency.is_paused = False
    passage.release(ctx, dependency)


def follow_rule(ctx: HandlerContext, changed: SharedRuleRevised) -> None:
    before, after = changed.before, changed.after
    if before and before.rule_type == ParallelLimit.NAME:
        _wake_all(ctx, before.key)
    elif before and before.rule_type == ProtectDependency.NAME:
        now = own_rules(ctx).active(before.key, ctx.time)
        if not (now and now.protects and after and after.trigger == before.trigger):
            for dependency in _in_trouble(ctx):
                if dependency.rule == before.key and not _holds_the_protected(ctx, dependency):
                    dependencies.reset(dependency)
                passage.release(ctx, dependency)


def follow_shadow_mode(ctx: HandlerContext, event: ShadowModeSet) -> None:
    if event.enabled or ctx.get(GATE):
        edit_gate(ctx).shadow = event.enabled
    if event.enabled:
        for dependency in _in_trouble(ctx):
            dependencies.reset(dependency)
            passage.release(ctx, dependency)
        for rule in own_rules(ctx).all_live():
            if isinstance(rule.type, ParallelLimit):
                _wake_all(ctx, rule.key)


def release_page(ctx: HandlerContext, page: ReleasePage) -> None:
    """On a file a chain of messages is one transaction, so now and then an alarm takes over."""
    if (alarm := ctx.edit(ALARMS, page.subject)) is None or alarm.chain != page.chain:
        return
    gate = edit_gate(ctx)
    gate.pages += 1
    if ctx.cause.has_clock and gate.pages % _PAGES_AT_A_STRETCH == 0:
        alarm.due = ctx.stamp + _REST_MS
    else:
        ring(ctx, alarm)


def ring(ctx: HandlerContext, alarm: Alarm) -> None:
    ctx.drop(ALARMS, alarm.subject)
    if alarm.subject.startswith(OF_A_DEPENDENCY):
        dependency = edit_dependency(ctx, alarm.subject.removeprefix(OF_A_DEPENDENCY))
        if alarm.chain:
            lines.load_page(ctx, *turns.lines_of(dependency))
        passage.release(ctx, dependency)
    else:
        lines.load_page(ctx, alarm.subject)
        passage.wake(ctx, alarm.subject)


def forget_dependency(ctx: HandlerContext, stored: Dependency) -> None:
    dependency = edit_dependency(ctx, stored.plugin)
    dependencies.reset(dependency)
    passage.release(ctx, dependency)
    if not dependency.held:
        ctx.drop(DEPENDENCIES, stored.plugin)


def _in_trouble(ctx: HandlerContext) -> list[Dependency]:
    troubled = [one for one in ctx.scan(DEPENDENCIES) if one.outage or one.pace]
    return [edit_dependency(ctx, one.plugin) for one in troubled]


def _holds_the_protected(ctx: HandlerContext, dependency: Dependency) -> bool:
    """As far as the first of each line shows."""
    heads = filter(None, (lines.first(ctx, line) for line in turns.lines_of(dependency)))
    return any(requests.refreshed(ctx, held.request).protection for held in heads)


def _wake_all(ctx: HandlerContext, limit: str) -> None:
    lines.load_page(ctx, slots.line_of(limit))
    for line in slots.lines_of(ctx, limit):
        passage.wake(ctx, line)
