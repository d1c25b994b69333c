"""Offering an insight once, and what a person then does with it."""

from typing import Literal

from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.messages import Message
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.lifecycle import save
from habitus.memory.rules.records import RULES
from habitus.memory.rules.validate import build_rule
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive
from habitus.schemas.rules import ADMIN, LONGEST_NAME, InsightApplied, InsightDismissed
from habitus.schemas.times import format_time

InsightStatus = Literal["open", "applied", "dismissed", "withdrawn"]
NOT_OFFERED = "insight_id: this user was offered no such insight"


class Insight(Record):
    id: str
    insight_type: str
    title: str
    description: str
    rule: Json
    metrics: Json
    status: InsightStatus = "open"
    offered_at: int = 0


INSIGHTS = Table("insight", Insight)  # by id


class SharedInsightApplied(Message):
    """From the tenant, which has the rule, to the admin, who has the insight."""

    insight_id: str


def show_insight(insight: Insight) -> Json:
    return {
        "id": insight.id,
        "insight_type": insight.insight_type,
        "title": insight.title,
        "description": insight.description,
        "rule": insight.rule,
        "metrics": insight.metrics,
        "status": insight.status,
        "offered_at": format_time(insight.offered_at),
    }


def rule_id_of(insight_id: str) -> str:
    return derive("insight", insight_id)


def was_offered(view: View, insight_id: str) -> bool:
    return view.get(INSIGHTS, insight_id) is not None


def offer(ctx: HandlerContext, insight: Insight) -> None:
    """Offers are remembered for good, so a user gets no more of them than they may have rules."""
    if was_offered(ctx, insight.id) or ctx.count(INSIGHTS) >= ctx.policy.max_rules_per_user:
        return
    offered = replace(insight, rule=whole_rule(insight), offered_at=ctx.time)
    ctx.put(INSIGHTS, offered, insight.id)
    ctx.notify("insight", f"{insight.title}. {insight.description}", insight=show_insight(offered))


def whole_rule(insight: Insight) -> Json:
    origin = {"created_from": "insight", "created_from_insight_id": insight.id}
    named = {"id": rule_id_of(insight.id), "name": insight.title[:LONGEST_NAME]}
    return insight.rule | named | origin


def _offered(ctx: HandlerContext, insight_id: str) -> Insight:
    insight = ctx.edit(INSIGHTS, insight_id)
    if insight is None:
        raise Refusal("not_found", NOT_OFFERED)
    if insight.status == "withdrawn":
        raise Refusal("not_found", "insight_id: withdrawn, since a later answer contradicts it")
    return insight


def apply(ctx: HandlerContext, event: InsightApplied) -> None:
    if not event.is_shared:
        insight = _offered(ctx, event.insight_id)
        insight.status = "applied"
        create_rule(ctx, insight)


def create_rule(ctx: HandlerContext, insight: Insight) -> None:
    """Applying it again must not undo what a person has since made of its rule."""
    rule = build_rule(whole_rule(insight), "")
    if ctx.get(RULES, rule.key) is None:
        save(ctx, rule, "person")


def create_shared_rule(ctx: HandlerContext, insight: Insight) -> None:
    create_rule(ctx, insight)
    ctx.send_to_user(ADMIN, SharedInsightApplied(insight_id=insight.id))


def note_applied(ctx: HandlerContext, applied: SharedInsightApplied) -> None:
    if insight := ctx.edit(INSIGHTS, applied.insight_id):
        insight.status = "applied"


def dismiss(ctx: HandlerContext, event: InsightDismissed) -> None:
    insight = _offered(ctx, event.insight_id)
    if insight.status == "open":
        insight.status = "dismissed"
