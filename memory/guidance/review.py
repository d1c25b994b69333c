"""At a tick, a workflow that has changed finds its conditions anew, and proposes guards."""

from habitus.memory.guidance import conditions
from habitus.memory.guidance.backtests import StartsIndex
from habitus.memory.guidance.guard_insights import guard_insight, insight_id
from habitus.memory.guidance.records import (
    EXAMPLE_PAGES,
    FINDINGS,
    WORKFLOWS,
    Condition,
    Findings,
    When,
    Workflow,
)
from habitus.memory.guidance.runs import RunsIndex
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules.insights.guards import GuardProposed, GuardWithdrawn
from habitus.memory.rules.records import TENANT

_MOST_KEPT, _MOST_OFFERED = 64, 8
_DRIFT = 0.1  # a proposed threshold stays until the condition's has moved by more


def review(ctx: HandlerContext, reviewed: Workflow) -> None:
    before = ctx.get(FINDINGS) or Findings()
    found = conditions.find(ctx.index(EXAMPLE_PAGES, RunsIndex).read())
    agent_id = None if reviewed.has_unmarked_steps else ctx.owner or None
    offered = _propose_guards(ctx, agent_id, found, before.offered)
    after = Findings(conditions=found[:_MOST_KEPT], offered=offered)
    if after.conditions:
        ctx.put(FINDINGS, after)
    else:
        ctx.delete(FINDINGS)
    if not ctx.count(EXAMPLE_PAGES):
        ctx.drop(WORKFLOWS)
    elif workflow := ctx.edit(WORKFLOWS):
        workflow.due = None


def _propose_guards(
    ctx: HandlerContext, agent_id: str | None, found: list[Condition], before: dict[str, When]
) -> dict[str, When]:
    ranges = [one for one in found if one.is_bound and one.when.operator != "=="][:_MOST_OFFERED]
    offered = {}
    for condition in ranges:
        identity, step = insight_id(ctx.owner, condition), condition.then.step or ""
        when = before.get(identity, condition.when)
        when = offered[identity] = condition.when if _has_moved(when, condition.when) else when
        counts = ctx.index(EXAMPLE_PAGES, StartsIndex).read().backtest(step, when)
        insight = guard_insight(identity, agent_id, step, when, counts)
        ctx.send_to_role(TENANT, GuardProposed(insight))
    for identity in before:
        if identity not in offered:
            ctx.send_to_role(TENANT, GuardWithdrawn(identity))
    return offered


def _has_moved(before: When, now: When) -> bool:
    distance = abs(float(now.value) - float(before.value))
    return before.operator[0] != now.operator[0] or distance > _DRIFT * abs(float(before.value))
