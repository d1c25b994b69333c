"""`guard:<workflow>/<step>/<field>`: a range of amounts in which people often reject.

The workflow finds it, the tenant keeps it so that it can be applied, and the admin is told of it.
"""

from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.messages import Message
from habitus.memory.kernel.tables import Table
from habitus.memory.rules import weakening
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.insights import offers
from habitus.memory.rules.insights.offers import INSIGHTS, Insight
from habitus.memory.rules.records import RULES, StoredRule
from habitus.memory.rules.triggers import glob
from habitus.memory.rules.validate import parse_rule
from habitus.schemas.errors import Refusal
from habitus.schemas.rules import ADMIN, GUARD, InsightApplied

PROPOSED_GUARDS = Table("proposed_guard", Insight)  # the tenant's, by insight id
_QUIET_DAYS = 30  # one that is back so soon after it was withdrawn is no news


class GuardProposed(Message):
    """Sent again whenever its figures change."""

    insight: Insight


class GuardWithdrawn(Message):
    insight_id: str


def propose(ctx: HandlerContext, proposed: GuardProposed) -> None:
    if ctx.lane.side == "role":
        _keep(ctx, proposed.insight)
    else:
        _show(ctx, proposed.insight)


def _keep(ctx: HandlerContext, insight: Insight) -> None:
    """One that was applied stays as it was then."""
    before, most = ctx.get(PROPOSED_GUARDS, insight.id), ctx.policy.max_rules_per_user
    if before and before.status == "applied":
        return
    if not _is_worth_offering(ctx, insight):
        withdraw(ctx, GuardWithdrawn(insight.id))
    elif before != insight and (before or ctx.count(PROPOSED_GUARDS) < most):
        ctx.put(PROPOSED_GUARDS, insight, insight.id)
        ctx.send_to_user(ADMIN, GuardProposed(insight))


def _is_worth_offering(ctx: HandlerContext, insight: Insight) -> bool:
    """Not if a person could not save or backtest its rule, or if the tenant has one as good."""
    try:
        rule = parse_rule(offers.whole_rule(insight), "")
    except Refusal:
        return False
    step = glob(rule.trigger["step_pattern"]).prefix
    others = (other.stored for other in own_rules(ctx).for_step(step, step))
    return ctx.get(RULES, rule.key) is None and not any(_covers(one, rule) for one in others)


def _covers(theirs: StoredRule, ours: StoredRule) -> bool:
    """On whatever terms."""
    as_theirs = replace(ours, priority=theirs.priority, params=theirs.params)
    return not weakening.of_a_guard(as_theirs, theirs)


def _show(ctx: HandlerContext, insight: Insight) -> None:
    """The admin is told once. What they have dismissed can still be applied, so it is kept new."""
    if (before := ctx.get(INSIGHTS, insight.id)) is None:
        offers.offer(ctx, insight)
    else:
        status = "open" if before.status == "withdrawn" else before.status
        rule = offers.whole_rule(insight)
        revised = replace(insight, rule=rule, status=status, offered_at=before.offered_at)
        ctx.put(INSIGHTS, revised, insight.id)


def withdraw(ctx: HandlerContext, withdrawn: GuardWithdrawn) -> None:
    if ctx.lane.side == "role":
        kept = ctx.get(PROPOSED_GUARDS, withdrawn.insight_id)
        if kept and kept.status != "applied":
            ctx.drop(PROPOSED_GUARDS, kept.id)
            ctx.send_to_user(ADMIN, withdrawn)
    elif (insight := ctx.edit(INSIGHTS, withdrawn.insight_id)) and insight.status == "open":
        insight.status, insight.due = "withdrawn", ctx.after_days(_QUIET_DAYS)


def forget(ctx: HandlerContext, withdrawn: Insight) -> None:
    ctx.delete(INSIGHTS, withdrawn.id)


def apply(ctx: HandlerContext, event: InsightApplied) -> None:
    """On the tenant's lane, where the rule belongs."""
    if not event.insight_id.startswith(GUARD):
        return
    if event.user_id != ADMIN:
        raise Refusal("not_found", offers.NOT_OFFERED)
    if (insight := ctx.edit(PROPOSED_GUARDS, event.insight_id)) is None:
        raise Refusal("not_found", "insight_id: never offered, or withdrawn since")
    offers.create_shared_rule(ctx, insight)
    insight.status = "applied"
