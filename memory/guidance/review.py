"""At a tick, a workflow that has changed finds its conditions anew, and proposes guards."""

from habitus.memory.guidance import conditions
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
from habitus.memory.guidance.wording import phrase, show_condition, show_when
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import compound
from habitus.memory.rules.insights.guards import GuardProposed, GuardWithdrawn
from habitus.memory.rules.insights.offers import Insight
from habitus.memory.rules.records import TENANT
from habitus.memory.rules.triggers import escape
from habitus.memory.rules.types import RequireApproval
from habitus.memory.values import memory_key
from habitus.schemas.rules import GUARD

_MOST_KEPT = 64
_DRIFT = 0.1  # a threshold that has moved by less is not offered again


def review(ctx: HandlerContext, _: Workflow) -> None:
    before = ctx.get(FINDINGS) or Findings()
    found = conditions.find(ctx.index(EXAMPLE_PAGES, RunsIndex).read())
    after = Findings(conditions=found[:_MOST_KEPT])
    for condition in found:
        if condition.is_bound and condition.when.operator != "==":
            insight = _insight(ctx.owner, condition)
            offered = before.offered.get(insight.id)
            if offered is None or _has_moved(offered, condition.when):
                ctx.send_to_role(TENANT, GuardProposed(insight))
                offered = condition.when
            after.offered[insight.id] = offered
    for insight_id in before.offered:
        if insight_id not in after.offered:
            ctx.send_to_role(TENANT, GuardWithdrawn(insight_id))
    if after.conditions:
        ctx.put(FINDINGS, after)
    else:
        ctx.delete(FINDINGS)
    if not ctx.count(EXAMPLE_PAGES):
        ctx.drop(WORKFLOWS)
    elif workflow := ctx.edit(WORKFLOWS):
        workflow.due = None


def _has_moved(before: When, now: When) -> bool:
    distance = abs(float(now.value) - float(before.value))
    return before.operator[0] != now.operator[0] or distance > _DRIFT * abs(float(before.value))


def _insight(workflow: str, condition: Condition) -> Insight:
    when, step, shown = condition.when, condition.then.step or "", show_condition(condition)
    return Insight(
        id=memory_key(GUARD + compound(workflow, step, when.field)),
        insight_type="risk",
        title=f"Have a person look at {step} when {phrase(when)}",
        description=f"{shown['text']} This guard would show {when.field} to whoever decides, and "
        "let no rule or remembered answer approve these.",
        rule={
            "scope": "tenant",
            "enforced": True,
            "rule_type": RequireApproval.NAME,
            "agent_id": workflow or None,
            "trigger_condition": {"step_pattern": escape(step), "data_pattern": show_when(when)},
            "action": {"type": "ask", "params": {"show": [when.field]}},
        },
        metrics={
            "rate": shown["rate"],
            "other_rate": shown["other_rate"],
            "backtest": {
                "approvals": condition.support + condition.other_support,
                "matched": condition.support,
                "matched_rejected": condition.hits,
                "missed_rejected": condition.other_hits,
            },
        },
    )
