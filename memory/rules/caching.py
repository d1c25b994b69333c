"""Storing and dropping the outputs that `cache_result` rules answer with."""

from habitus.memory import backlog
from habitus.memory.backlog import Empty, PageDue
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules.case import Case
from habitus.memory.rules.index import Rule, own_rules, rules_with, shared_rules
from habitus.memory.rules.lifecycle import RuleRevised
from habitus.memory.rules.signals import CompletionAnswered, StartAnswered
from habitus.memory.rules.types import (
    CACHED_OUTPUTS,
    EMPTYING,
    SHADOW_PREFIX,
    CachedOutput,
    CacheResult,
    Emptying,
)
from habitus.memory.shards import steps_of
from habitus.schemas.ids import derive
from habitus.schemas.rules import CacheInvalidated
from habitus.schemas.times import SECOND


def note_keys(ctx: HandlerContext, answered: StartAnswered) -> None:
    uow, case = answered.uow, answered.case
    has_caches = "cache" in answered.rules.actions or "cache" in case.shared_actions
    if not (has_caches or uow.cache_keys or uow.shards):
        return
    steps = steps_of(ctx, uow, case.step_id)
    steps.cache_keys.pop(case.step_id, None)
    will_run = answered.decision.verdict is None
    if will_run and answered.is_alone and case.step_id not in steps.approval_steps:
        for match in answered.matches:
            if key := _key_to_fill(ctx, match.rule, case, match.shadow):
                steps.cache_keys.setdefault(case.step_id, {})[match.rule.key] = key


def store_output(ctx: HandlerContext, answered: CompletionAnswered) -> None:
    uow = answered.uow
    if (uow.cache_keys or uow.shards) and answered.is_alone:
        case = answered.case
        pending = steps_of(ctx, uow, case.step_id).cache_keys
        for rule_id, key in pending.pop(case.step_id, {}).items():
            _store(ctx, rule_id, key, case.data)


def _key_to_fill(ctx: HandlerContext, rule: Rule, case: Case, shadow: bool) -> str | None:
    cache = rule.type
    if type(cache) is not CacheResult or (key := cache.key(ctx, rule.stored, case)) is None:
        return None
    if not shadow:
        return key
    return None if cache.shadow_effect(rule.stored, case).verdict else SHADOW_PREFIX + key


def _store(ctx: HandlerContext, rule_id: str, key: str, output: object) -> None:
    rule = rules_with(ctx, rule_id).live(rule_id)
    if rule and isinstance(rule.type, CacheResult):
        if key.startswith(SHADOW_PREFIX):
            output = None
        elif rule.stored.status != "active":
            return
        due = ctx.stamp + round(rule.type.ttl_seconds * SECOND)
        cached = CachedOutput(rule_id=rule_id, key=key, output=output, stored_at=ctx.time, due=due)
        if emptying := ctx.get(EMPTYING, rule_id):
            cached.since = emptying.id
        ctx.put(CACHED_OUTPUTS, cached, key, rule_id)


def invalidate(ctx: HandlerContext, event: CacheInvalidated) -> None:
    for rule in (*own_rules(ctx).all_live(), *shared_rules(ctx).all_live()):
        if isinstance(rule.type, CacheResult) and event.name in (rule.type.invalidate_on or ()):
            _empty(ctx, rule.key)


def follow_rule(ctx: HandlerContext, changed: RuleRevised) -> None:
    before, after = changed.before, changed.after
    if before is None or before.rule_type != CacheResult.NAME:
        return
    if after is None or after.status != "active" or after.params != before.params:
        _empty(ctx, before.id)


def empty_page(ctx: HandlerContext, page: PageDue) -> None:
    if isinstance(work := page.work, Empty) and (emptying := ctx.get(EMPTYING, work.rule_id)):
        _empty(ctx, work.rule_id, emptying)


def _empty(ctx: HandlerContext, rule_id: str, so_far: Emptying | None = None) -> None:
    """Drop a page of the rule's outputs, without loading them, and defer the rest."""
    since = so_far.id if so_far else derive(ctx.scope, str(ctx.stamp), rule_id)
    start = ctx.address(CACHED_OUTPUTS, so_far.start if so_far else "", rule_id)
    most = ctx.policy.page_size
    found = ctx.state.walk(ctx.lane, start, True, since, most + 1)
    rows = [row for row in found if row[0][:4] == start[:4]]
    for address, may_be_new in rows[:most]:
        if not (may_be_new and ctx.state.get(address).since == since):
            ctx.drop(CACHED_OUTPUTS, address[4], rule_id)
    if len(rows) > most:
        ctx.put(EMPTYING, Emptying(id=since, start=rows[most][0][4]), rule_id)
        backlog.defer(ctx, f"empty:{rule_id}", Empty(rule_id=rule_id))
    else:
        ctx.delete(EMPTYING, rule_id)


def expire(ctx: HandlerContext, cached: CachedOutput) -> None:
    ctx.delete(CACHED_OUTPUTS, cached.key, cached.rule_id)
