"""A start may be held for hours. The shared rules that it is under are those in force by then."""

from math import ceil

from msgspec.structs import replace

from habitus.memory.fleet.messages import Protection, Request
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules.case import STARTED, Case
from habitus.memory.rules.index import Rule, own_rules
from habitus.memory.rules.records import is_shared_key
from habitus.memory.rules.types import ParallelLimit, ProtectDependency, RateLimit
from habitus.schemas.times import SECOND


def protection_by(rule: Rule, since: int) -> Protection | None:
    if not isinstance(rule.type, ProtectDependency):
        return None
    return Protection(rule=rule.key, deadline=since + ceil(rule.type.max_wait_seconds * SECOND))


def is_stale(ctx: HandlerContext, request: Request) -> bool:
    return request.shared_version != own_rules(ctx).version.text


def is_overdue(ctx: HandlerContext, request: Request) -> bool:
    return request.protection is not None and request.protection.deadline <= ctx.stamp


def refreshed(ctx: HandlerContext, request: Request) -> Request:
    """It gains no rule that needs its `data` or its `context`, which are gone."""
    if not is_stale(ctx, request):
        return request
    case = Case(STARTED, request.name, request.step_id, ctx.time, request.agent_id, request.role_id)
    rules, before = own_rules(ctx), request.protection
    fitting = [r for r in rules.for_step(case.name, case.step_id, STARTED) if not r.shadow]
    holding = [rule for rule in fitting if rule.holds(case)]

    def with_new(keys: list[str], kind: type) -> list[str]:
        return list(dict.fromkeys(keys + [r.key for r in holding if isinstance(r.type, kind)]))

    protection = before
    if request.plugin and (before is None or is_shared_key(before.rule)):
        kept = [rule for rule in fitting if before and rule.key == before.rule]
        found = (protection_by(rule, request.since) for rule in kept + holding)
        protection = next(filter(None, found), None)
    return replace(
        request,
        limits=with_new(request.limits, ParallelLimit),
        rates=with_new(request.rates, RateLimit),
        protection=protection,
        shared_version=rules.version.text,
    )
