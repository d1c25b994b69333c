"""`approve:<step>:<field>`: a range of amounts in which people have only ever approved."""

import msgspec

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.insights.offers import INSIGHTS, Insight, offer
from habitus.memory.rules.profiles import keep_while_used
from habitus.memory.rules.signals import ApprovalAnswered
from habitus.memory.rules.triggers import escape
from habitus.memory.rules.types import AutoApproval

_CONFIDENCE = 0.95


class Approvals(Record):
    """`approved` holds the amounts below every rejection. Once it is full, it is offered."""

    insight_id: str
    agent_id: str | None = None  # if all the answers were for one agent
    approved: list[float] = msgspec.field(default_factory=list)
    lowest_rejected: float | None = None


APPROVALS = Table("approvals", Approvals)  # by insight id


def follow_answer(ctx: HandlerContext, answer: ApprovalAnswered) -> None:
    waiter, amount = answer.waiter, answer.waiter.bound_value
    if waiter.bound_by is None or amount is None or amount < 0:
        return
    key = f"approve:{waiter.name}:{waiter.bound_by}"
    if (offered := ctx.get(INSIGHTS, key)) is not None:
        if not answer.approved and amount <= offered.metrics["bound"]:
            _withdraw(ctx, key)
        return
    fresh = Approvals(insight_id=key, agent_id=waiter.agent_id)
    seen = ctx.edit(APPROVALS, key) or ctx.put(APPROVALS, fresh, key)
    keep_while_used(ctx, seen)
    if seen.agent_id != waiter.agent_id:
        seen.agent_id = None
    _add(seen, amount, answer.approved)
    if len(seen.approved) >= ctx.policy.insight_approvals:
        offer(ctx, _insight(seen, waiter.name, waiter.bound_by))
        ctx.delete(APPROVALS, key)


def _add(seen: Approvals, amount: float, approved: bool) -> None:
    if seen.lowest_rejected is not None and amount >= seen.lowest_rejected:
        return
    if approved:
        seen.approved.append(amount)
    else:
        seen.lowest_rejected = amount
        seen.approved = [other for other in seen.approved if other < amount]


def _withdraw(ctx: HandlerContext, insight_id: str) -> None:
    insight = ctx.edit(INSIGHTS, insight_id)
    if insight is not None and insight.status != "applied":
        insight.status = "withdrawn"


def _insight(seen: Approvals, name: str, field: str) -> Insight:
    count, highest = len(seen.approved), max(seen.approved)
    bound = int(highest) if highest.is_integer() and highest < 2**53 else highest
    # The highest rate at which so many approvals in a row would still be plausible.
    error_rate = 1 - (1 - _CONFIDENCE) ** (1 / count)
    return Insight(
        id=seen.insight_id,
        insight_type="automation",
        title=f"Approve {name} when {field} is from 0 to {bound}",
        description=(
            f"People approved {count} in that range and rejected none. At {_CONFIDENCE:.0%} "
            f"confidence, up to {error_rate:.1%} of such steps could still deserve rejection."
        ),
        rule={
            "rule_type": AutoApproval.NAME,
            "agent_id": seen.agent_id,
            "trigger_condition": {
                "step_pattern": escape(name),
                "data_pattern": {"field": field, "operator": "<=", "value": bound},
            },
            "action": {
                "type": "auto_approve",
                "params": {"conditions": [{"field": field, "operator": ">=", "value": 0}]},
            },
            "priority": 80,
        },
        metrics={"occurrences": count, "bound": bound, "max_error_rate": round(error_rate, 4)},
    )


def forget(ctx: HandlerContext, seen: Approvals) -> None:
    ctx.delete(APPROVALS, seen.insight_id)
