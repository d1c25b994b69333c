"""Proposing one rule for the whole tenant, once several users have each had to learn a retry."""

import msgspec

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.messages import Message
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.insights import offers
from habitus.memory.rules.insights.offers import Insight
from habitus.memory.rules.lifecycle import RuleRevised
from habitus.memory.rules.permits import caller_of
from habitus.memory.rules.records import TENANT
from habitus.memory.rules.triggers import escape, glob
from habitus.memory.rules.types import ProtectDependency
from habitus.schemas.errors import Refusal
from habitus.schemas.rules import ADMIN, PROTECT, InsightApplied

_USERS_NEEDED = 3
_DAYS_KEPT = 365  # after the last of too few


class Learners(Record):
    """`callers` stand for the users, and do not name them."""

    plugin: str
    callers: list[str] = msgspec.field(default_factory=list)
    is_offered: bool = False


LEARNERS = Table("retry_learners", Learners)  # the tenant's, by plugin


class RetryLearned(Message):
    plugin: str
    caller: str


class ProtectionProposed(Message):
    plugin: str


def report_retry(ctx: HandlerContext, changed: RuleRevised) -> None:
    if changed.change == "created" and changed.rule.learned_from_errors:
        steps = glob(changed.rule.trigger["step_pattern"])
        if not steps.is_literal:  # else it is about one step
            plugin = steps.prefix.removesuffix("_")
            sender = ctx.child(LEARNERS.kind)  # so that the event's outputs keep their ids
            sender.send_to_role(TENANT, RetryLearned(plugin=plugin, caller=caller_of(ctx)))


def count_learner(ctx: HandlerContext, learned: RetryLearned) -> None:
    plugin = learned.plugin
    learners = ctx.edit(LEARNERS, plugin) or ctx.put(LEARNERS, Learners(plugin=plugin), plugin)
    if learners.is_offered:
        return
    learners.callers = sorted({*learners.callers, learned.caller})[:_USERS_NEEDED]
    learners.due = ctx.after_days(_DAYS_KEPT)
    if len(learners.callers) == _USERS_NEEDED and not _is_covered(ctx, plugin):
        learners.callers, learners.is_offered, learners.due = [], True, None
        ctx.send_to_user(ADMIN, ProtectionProposed(plugin=plugin))


def forget(ctx: HandlerContext, learners: Learners) -> None:
    ctx.delete(LEARNERS, learners.plugin)


def offer(ctx: HandlerContext, proposed: ProtectionProposed) -> None:
    offers.offer(ctx, _insight(proposed.plugin))


def apply(ctx: HandlerContext, event: InsightApplied) -> None:
    """On the tenant's lane, where the rule belongs."""
    if not event.insight_id.startswith(PROTECT):
        return
    learners = ctx.get(LEARNERS, event.insight_id.removeprefix(PROTECT))
    if event.user_id != ADMIN or learners is None or not learners.is_offered:
        raise Refusal("not_found", offers.NOT_OFFERED)
    offers.create_shared_rule(ctx, _insight(learners.plugin))


def _is_covered(ctx: HandlerContext, plugin: str) -> bool:
    """A pattern that fits a literal `*` fits any action."""
    any_step = f"{plugin}_*"
    return any(rule.protects for rule in own_rules(ctx).for_step(any_step, any_step))


def _insight(plugin: str) -> Insight:
    return Insight(
        id=PROTECT + plugin,
        insight_type="reliability",
        title=f"Protect {plugin} for everyone",
        description=f"{_USERS_NEEDED} users have each learned to retry {plugin}. One rule for the "
        "tenant would retry for all, hold their starts while it is down, and learn its pace.",
        rule={
            "scope": "tenant",
            "rule_type": ProtectDependency.NAME,
            "trigger_condition": {"step_pattern": f"{escape(plugin)}_*"},
            "action": {"type": "protect"},
        },
        metrics={"users": _USERS_NEEDED},
    )
