"""The last things that a start has to get past: its user's rates, and the tenant's gate.

It waits on its user's lane while the gate, on the tenant's, has its request.
"""

from msgspec.structs import replace

from habitus.memory.erasure.tombstones import pseudonym
from habitus.memory.fleet import rates
from habitus.memory.fleet.health import HEALTH, Health
from habitus.memory.fleet.messages import (
    Calls,
    CallsEnded,
    PermitDelayed,
    PermitGiven,
    PermitRefused,
    PermitWanted,
    Request,
)
from habitus.memory.fleet.requests import protection_by
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import short
from habitus.memory.rules import impact, questions, slots, starts
from habitus.memory.rules.approvals import starts as approvals
from habitus.memory.rules.commands import NO_RULE_IN_THE_WAY
from habitus.memory.rules.index import Rule, own_rules, rules_with, shared_rules
from habitus.memory.rules.match import Rows, acting, decide, in_shadow_mode, matching
from habitus.memory.rules.records import TENANT, is_shared_key
from habitus.memory.rules.types import title
from habitus.memory.rules.waiters import (
    GATE_QUEUE,
    WAITERS,
    Waiter,
    command,
    park,
    ticket_of,
    unpark,
    uow_of,
)
from habitus.memory.shards import steps_of
from habitus.memory.uows import UOWS, Permit, Protected, Start
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import Verdict
from habitus.schemas.times import HOUR, SECOND

_LATE = SECOND  # a start that took longer to arrive may have come out of a client's buffer
_ASKS_AGAIN_AFTER = HOUR  # in case a restore has lost the request or its answer


def caller_of(view: View) -> str:
    """Tells the user from others, and does not name them."""
    return pseudonym(view.policy, view.tenant, view.owner)[:12]


def is_out_for(view: View, health: Health) -> bool:
    """Whether the dependency takes none of this user's calls."""
    is_only_another = health.only and health.only != caller_of(view)
    return health.state in ("down", "paused") and not is_only_another


def is_late(ctx: HandlerContext) -> bool:
    return ctx.stamp - ctx.time > _LATE


def go_on(ctx: HandlerContext, waiter: Waiter, reason: str) -> Json:
    """The step has the slots of its own limits."""
    if waiter.questions and waiter.protection:  # the time that a person took does not count
        _protected(ctx, waiter).since = ctx.stamp
    health = _holding_health(ctx, waiter)
    limits, shared_rates = _in_force(ctx, waiter.limits), _in_force(ctx, waiter.rates)
    if not (health or limits or shared_rates):
        return _let_go(ctx, waiter, reason, ctx.stamp, ctx.stamp + waiter.delay_ms)
    if shared_rates:  # so that nothing moves the start from the moment that they give it
        waiter.not_before = _own_moment(ctx, waiter, ctx.stamp + waiter.delay_ms)
    params: Json
    if health is not None:
        rule = _protection(ctx, waiter) if health.state != "paused" else None
        params = {"held_by": "dependency", "plugin": health.plugin, "state": health.state}
        why = f"{health.plugin} is {health.state}, so the step waits for its turn."
    else:
        rule, params = (limits or shared_rates)[0], {"held_by": "limit" if limits else "rate"}
        why = f"The step waits for its turn under the shared rule {title(rule.stored)}."
    if any(one.stored.enforced for one in limits + shared_rates):
        params["enforced"] = True  # so its engine is to wait even while habitus is away
    output = _command_by(ctx, waiter, rule, "wait", why, params)
    waiter.reason = reason
    park(ctx, waiter, GATE_QUEUE)
    ask(ctx, waiter)
    return output


def ask(ctx: HandlerContext, stored: Waiter) -> None:
    waiter = ctx.edit(WAITERS, stored.key, GATE_QUEUE) or stored
    waiter.due = ctx.stamp + _ASKS_AGAIN_AFTER
    request = Request(
        ticket=ticket_of(ctx, waiter.key),
        user_id=ctx.owner,
        caller=caller_of(ctx),
        waiter_key=waiter.key,
        since=ctx.stamp,
        name=waiter.name,
        step_id=waiter.step_id,
        agent_id=waiter.agent_id,
        role_id=waiter.role_id,
        plugin=waiter.plugin,
        is_write=waiter.is_write,
        shared_version=waiter.shared_version,
        limits=[key for key in waiter.limits if is_shared_key(key)],
        rates=[key for key in waiter.rates if is_shared_key(key)],
        not_before=waiter.not_before,
    )
    for permit in _permits_of_callers(ctx, waiter):
        request.within.append(permit.ticket)
        request.lenders |= {limit: (slot, permit.number) for limit, slot in permit.slots.items()}
    if rule := _protection(ctx, waiter):
        known = _protected(ctx, waiter)
        request.since, known.held_at = known.since, ctx.stamp
        request.protection = protection_by(rule, known.since)
    ctx.send_to_role(TENANT, PermitWanted(request=request))


def take(ctx: HandlerContext, given: PermitGiven) -> None:
    permit, given_moment = given.permit, given.permit.moment
    waiter = unpark(ctx, given.waiter_key, GATE_QUEUE)
    if waiter is None or stop_if_now_forbidden(ctx, waiter):
        send_back(ctx, permit)
        return
    uow, reason = uow_of(ctx, waiter), waiter.reason
    for key in given.held_by:
        impact.count_wait(ctx, uow, waiter.step_id, key)
    if given.is_probe:
        reason = f"It is this step's turn to find out whether {waiter.plugin} is back."
    elif given.held_by or permit.plugin:
        reason = "It is this step's turn."
    elif reason == NO_RULE_IN_THE_WAY:
        reason = "There is room for this step."
    start = starts.of_waiter(ctx, uow, waiter.step_id, waiter.key, waiter.name)
    if permit.slots or permit.plugin or (permit.rates and permit.moment > given.at):
        _keep(start, waiter, permit)
    slots.renew_leases(ctx, start)
    moment = given_moment if waiter.not_before else max(given_moment, given.at + waiter.delay_ms)
    _let_go(ctx, waiter, reason, given.at, moment)
    if permit.slots and (moment := given.at + waiter.delay_ms) > given_moment + _LATE:
        ctx.send_to_role(TENANT, PermitDelayed(permit=replace(permit, moment=moment)))


def stop_if_now_forbidden(ctx: HandlerContext, waiter: Waiter) -> Json | None:
    """The command of an enforced rule, saved while the step waited, that ends it or asks."""
    if not waiter.commands or waiter.shared_version == shared_rules(ctx).version.text:
        return None
    case = waiter.as_case(ctx.time)
    was_an_approval, matches = case.needs_approval, matching(ctx, case)
    # With its data gone, every guard that fits its name holds. Only a newer one is to count.
    plain = replace(case, needs_approval=was_an_approval, guards=())
    decision = decide([match for match in matches if match.rule.stored.enforced], plain)
    if decision.verdict not in ("stop", "skip", "skip_remaining"):
        approvals.add_newer_guards(ctx, waiter, case, acting(matches))
        return questions.ask(ctx, waiter) if waiter.terms else None
    impact.count(ctx, uow_of(ctx, waiter), case, own_rules(ctx), decision)
    rule_id, scope = decision.rule_id, decision.rule_scope
    return command(
        ctx, waiter, decision.verdict, decision.reason, rule_id=rule_id, rule_scope=scope
    )


def give_up(ctx: HandlerContext, refused: PermitRefused) -> None:
    if waiter := unpark(ctx, refused.waiter_key, GATE_QUEUE):
        steps_of(ctx, uow_of(ctx, waiter), waiter.step_id).protected.pop(waiter.step_id, None)
        why = f"The step has waited for {waiter.plugin} for as long as it may."
        _command_by(ctx, waiter, _protection(ctx, waiter), "stop", why)


def send_back(
    ctx: HandlerContext, permit: Permit | None, calls: Calls | None = None, *, has_run: bool = False
) -> None:
    """A step that ends before its moment has not used it: it never ran, or did before it asked."""
    is_unused = bool(permit and ctx.stamp < permit.moment and (permit.is_late or not has_run))
    if permit and is_unused:
        rates.give_back(
            ctx, {key: at for key, at in permit.rates.items() if not is_shared_key(key)}
        )
        is_unused = any(map(is_shared_key, permit.rates))
    if calls or is_unused or (permit and (permit.slots or permit.plugin)):
        ctx.send_to_role(TENANT, CallsEnded(calls=calls, permit=permit, is_unused=is_unused))


def _keep(start: Start, waiter: Waiter, permit: Permit) -> None:
    """A start has one permit, for what it has of the gate and of its user's rates."""
    if (earlier := start.permit) is not None:
        permit, other = (permit, earlier) if permit.ticket else (earlier, permit)
        permit.rates, permit.moment = permit.rates | other.rates, max(permit.moment, other.moment)
    start.permit, permit.is_late = permit, waiter.is_late


def _protected(ctx: HandlerContext, waiter: Waiter) -> Protected:
    known = steps_of(ctx, uow_of(ctx, waiter), waiter.step_id).protected
    return known.setdefault(waiter.step_id, Protected(waiter.plugin or "", ctx.stamp, False))


def _command_by(
    ctx: HandlerContext,
    waiter: Waiter,
    rule: Rule | None,
    verdict: Verdict,
    why: str,
    params: Json | None = None,
) -> Json:
    rule_id, scope = (rule.id, rule.stored.scope) if rule else (None, None)
    return command(ctx, waiter, verdict, why, rule_id=rule_id, rule_scope=scope, params=params)


def _let_go(ctx: HandlerContext, waiter: Waiter, reason: str, now: int, moment: int) -> Json:
    is_timed = bool(waiter.rates) or moment > now + waiter.delay_ms
    waiter.delay_ms = (moment if waiter.not_before else _own_moment(ctx, waiter, moment)) - now
    if waiter.protection:
        _protected(ctx, waiter).is_running = True
    verdict: Verdict = "approve" if waiter.is_approved else "proceed"
    output = command(
        ctx,
        waiter,
        verdict,
        reason,
        rule_id=waiter.rule_id,
        rule_scope=waiter.rule_scope,
        at=now if is_timed else None,
    )
    if is_timed:  # so its engine is not to cut the delay, as it may a pause
        output["params"] = output["params"] | {"reserved": True}
    return output


def _own_moment(ctx: HandlerContext, waiter: Waiter, earliest: int) -> int:
    own = [key for key in waiter.rates if not is_shared_key(key)]
    if not own or in_shadow_mode(ctx):
        return earliest
    moment, reserved = rates.reserve(ctx, own, earliest)
    if moment > earliest:
        uow = uow_of(ctx, waiter)
        start = starts.of_waiter(ctx, uow, waiter.step_id, waiter.key, waiter.name)
        _keep(start, waiter, Permit(ticket="", number=0, moment=moment, rates=reserved))
        for key in reserved:
            impact.count_wait(ctx, uow, waiter.step_id, key)
    return moment


def _holding_health(ctx: HandlerContext, waiter: Waiter) -> Health | None:
    health: Health | None = ctx.index(HEALTH, Rows).by_key.get(short(waiter.plugin or ""))
    if health is None or health.state == "paused":
        return health
    is_held = _protection(ctx, waiter) and (health.state == "throttled" or is_out_for(ctx, health))
    return health if is_held else None


def _protection(ctx: HandlerContext, waiter: Waiter) -> Rule | None:
    key = waiter.protection
    return rules_with(ctx, key).active(key, ctx.time) if key and not in_shadow_mode(ctx) else None


def _in_force(ctx: HandlerContext, keys: list[str]) -> list[Rule]:
    """The shared ones among them."""
    found = [rules_with(ctx, key).active(key, ctx.time) for key in keys if is_shared_key(key)]
    return [rule for rule in found if rule and not in_shadow_mode(ctx)]


def _permits_of_callers(ctx: HandlerContext, waiter: Waiter) -> list[Permit]:
    """The nearest is the last."""
    permits: list[Permit] = []
    for uow_id, step_id in waiter.callers:
        uow = ctx.edit(UOWS, uow_id)
        twins = uow and steps_of(ctx, uow, step_id).starts.get(step_id)
        for caller in starts.foremost(ctx, uow, twins) if uow and twins else ():
            permits += filter(None, [caller.permit])
    return sorted(permits, key=lambda permit: permit.number)
