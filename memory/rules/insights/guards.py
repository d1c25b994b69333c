"""`guard:<workflow>/<step>/<field>`: a range of amounts in which people often reject.

The workflow finds it, the tenant keeps it until it is applied, and the admin is told of it.
"""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.messages import Message
from habitus.memory.kernel.tables import Table
from habitus.memory.rules.insights import offers
from habitus.memory.rules.insights.offers import INSIGHTS, Insight
from habitus.memory.rules.insights.protection import ProtectionApplied
from habitus.schemas.errors import Refusal
from habitus.schemas.rules import ADMIN, GUARD, InsightApplied

PROPOSED_GUARDS = Table("proposed_guard", Insight)  # the tenant's, by insight id


class GuardProposed(Message):
    insight: Insight


class GuardWithdrawn(Message):
    insight_id: str


def propose(ctx: HandlerContext, proposed: GuardProposed) -> None:
    """It takes the place of an earlier one that nobody has applied or dismissed."""
    insight = proposed.insight
    if ctx.lane.side == "role":
        ctx.put(PROPOSED_GUARDS, insight, insight.id)
        ctx.send_to_user(ADMIN, proposed)
        return
    if (before := ctx.get(INSIGHTS, insight.id)) and before.status in ("open", "withdrawn"):
        ctx.drop(INSIGHTS, insight.id)
    elif before and before.status == "dismissed":
        offers.revise(ctx, insight, "dismissed")  # it can still be applied, so it must be current
    offers.offer(ctx, insight)


def withdraw(ctx: HandlerContext, withdrawn: GuardWithdrawn) -> None:
    if ctx.lane.side == "role":
        ctx.delete(PROPOSED_GUARDS, withdrawn.insight_id)
        ctx.send_to_user(ADMIN, withdrawn)
    elif (insight := ctx.edit(INSIGHTS, withdrawn.insight_id)) and insight.status == "open":
        insight.status = "withdrawn"


def apply(ctx: HandlerContext, event: InsightApplied) -> None:
    """On the tenant's lane, where the rule belongs."""
    if not event.insight_id.startswith(GUARD):
        return
    if event.user_id != ADMIN:
        raise Refusal("not_found", offers.NOT_OFFERED)
    if (insight := ctx.get(PROPOSED_GUARDS, event.insight_id)) is None:
        raise Refusal("not_found", "insight_id: never offered, or its condition no longer holds")
    offers.create_rule(ctx, insight)
    ctx.send_to_user(ADMIN, ProtectionApplied(insight_id=event.insight_id))
