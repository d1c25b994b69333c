"""Listing rules, one rule with its history, and what rules have saved."""

from typing import Annotated, get_args

from fastapi import Depends, Response

from habitus.api.console import formats
from habitus.api.console.export import rules_as_csv
from habitus.api.console.page import Page, Text, page_router
from habitus.memory.kernel.context import Reader, View
from habitus.memory.rules import queries, reports
from habitus.memory.rules.records import RULES
from habitus.memory.rules.types import RULE_TYPES
from habitus.schemas.envelope import Json
from habitus.schemas.rules import Origin, RuleStatus
from habitus.service.rules import now

router = page_router()


def _filter(
    status: Text = "", type: Text = "", origin: Text = "", step: Text = "", q: Text = ""
) -> queries.RuleFilter:
    return queries.RuleFilter(
        status or None, type or None, origin or None, step=step or None, text=q or None
    )


Wanted = Annotated[queries.RuleFilter, Depends(_filter)]


@router.get("/console/rules")
async def list_rules(ctx: Page, wanted: Wanted) -> Response:
    rules, in_shadow = await ctx.session.read(
        lambda reader: (
            queries.list_rules(reader, ctx.user, wanted, with_shared=False, **ctx.window),
            queries.shadow_mode(reader),
        )
    )
    return await ctx.show(
        "rules.html",
        rules=rules,
        total=await ctx.count(RULES, ctx.user),
        wanted=wanted,
        filtered=wanted != queries.RuleFilter(),
        in_shadow=in_shadow,
        types=RULE_TYPES,
        statuses=get_args(RuleStatus),
        origins=get_args(Origin),
    )


@router.get("/console/rules.csv")
async def export_rules(ctx: Page, wanted: Wanted) -> Response:
    rules = await ctx.session.read(lambda reader: queries.list_rules(reader, ctx.user, wanted))
    headers = {"Content-Disposition": 'attachment; filename="rules.csv"'}
    return Response(rules_as_csv(rules), media_type="text/csv", headers=headers)


@router.get("/console/rule")
async def show_rule(ctx: Page, user: Text, id: Text) -> Response:
    def read(reader: Reader) -> Json:
        found: Json = {"versions": queries.rule_versions(reader, user, id), "rule": None}
        if reader.view(user).get(RULES, id) is not None:
            impact = reports.rule_impact(reader, user, id, now())
            rule = queries.get_rule(reader, user, id, now())
            rule["conflicts"] = with_names(reader.view(user), rule["conflicts"])
            found |= {"rule": rule, "impact": impact, **_charts(impact)}
        return found

    return await ctx.show("rule.html", **await ctx.session.read(read))


@router.get("/console/impact")
async def show_impact(ctx: Page) -> Response:
    user = await ctx.settle_on_user(RULES) or ""
    impact = await ctx.session.read(lambda reader: reports.user_impact(reader, user, now()))
    return await ctx.show("impact.html", impact=impact, **_charts(impact))


def with_names(view: View, conflicts: list[Json]) -> list[Json]:
    rivals = view.get_many(RULES, ((conflict["rule_id"], "") for conflict in conflicts))
    return [one | {"name": rival.name} for one, rival in zip(conflicts, rivals, strict=True)]


def _charts(impact: Json) -> Json:
    return {
        "applications": formats.by_day(impact["applications_over_time"], "count", 1),
        "savings": formats.by_day(impact["savings_over_time"], "savings_usd", 0.01),
    }
