"""Listing rules, one rule with its history, and what rules have saved."""

from typing import Annotated, get_args

from fastapi import Depends, Response

from habitus.api.console import formats
from habitus.api.console.export import rules_as_csv
from habitus.api.console.page import Page, Text, page_router
from habitus.memory.kernel.context import Reader
from habitus.memory.rules import queries, reports
from habitus.memory.rules.records import RULES, TENANT
from habitus.memory.rules.rulebooks import Rulebook
from habitus.memory.rules.types import RULE_TYPES
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.rules import Origin, RuleStatus, Scope
from habitus.service.rules import now

router = page_router()


def _filter(
    status: Text = "",
    type: Text = "",
    origin: Text = "",
    step: Text = "",
    q: Text = "",
    scope: Text = "",
) -> queries.RuleFilter:
    return queries.RuleFilter(
        status or None,
        type or None,
        origin or None,
        step=step or None,
        text=q or None,
        scope=scope or None,
    )


def _book(ctx: Page, scope: Scope = "user", role: Text = "") -> Rulebook:
    return rulebook(scope, ctx.user, role)


def rulebook(scope: str, user: str | None, role: str) -> Rulebook:
    if scope == "role" and not role:
        raise Refusal("invalid_rule", "role_id: name the role whose rule this is")
    if scope == "user":
        return Rulebook.of(user or "")
    return Rulebook.shared(role if scope == "role" else None)


Wanted = Annotated[queries.RuleFilter, Depends(_filter)]
Book = Annotated[Rulebook, Depends(_book)]


@router.get("/console/rules")
async def list_rules(ctx: Page, wanted: Wanted) -> Response:
    rules, in_shadow, counts = await ctx.session.read(
        lambda reader: (
            queries.list_rules(reader, ctx.user, wanted, with_shared=True, **ctx.window),
            queries.shadow_mode(reader),
            reader.counts(RULES),
        )
    )
    shared = counts.pop(TENANT, 0)
    return await ctx.show(
        "rules.html",
        rules=rules,
        shared=shared,
        total=shared + (counts.get(ctx.user, 0) if ctx.user else sum(counts.values())),
        wanted=wanted,
        filtered=wanted != queries.RuleFilter(),
        in_shadow=in_shadow,
        types=RULE_TYPES,
        statuses=get_args(RuleStatus),
        origins=get_args(Origin),
        scopes=get_args(Scope),
    )


@router.get("/console/rules.csv")
async def export_rules(ctx: Page, wanted: Wanted) -> Response:
    rules = await ctx.session.read(
        lambda reader: queries.list_rules(reader, ctx.user, wanted, with_shared=True)
    )
    headers = {"Content-Disposition": 'attachment; filename="rules.csv"'}
    return Response(rules_as_csv(rules), media_type="text/csv", headers=headers)


@router.get("/console/rule")
async def show_rule(ctx: Page, book: Book, id: Text) -> Response:
    if book.user_id == "":
        raise Refusal("invalid_rule", "user: Field required, unless scope is role or tenant")

    def read(reader: Reader) -> Json:
        found: Json = {"versions": queries.rule_versions(reader, book, id), "rule": None}
        if reader.view(book.owner).get(RULES, book.key(id)) is not None:
            impact = reports.rule_impact(reader, book, id, now())
            rule = queries.get_rule(reader, book, id, now())
            rule["conflicts"] = with_names(reader, book, rule["conflicts"])
            found |= {"rule": rule, "impact": impact, **_charts(impact)}
        return found

    return await ctx.show("rule.html", book=book._asdict(), **await ctx.session.read(read))


@router.get("/console/impact")
async def show_impact(ctx: Page, book: Book) -> Response:
    if book.scope == "user":
        book = Rulebook.of(await ctx.settle_on_user(RULES) or "")
    impact, shared = await ctx.session.read(
        lambda reader: (reports.user_impact(reader, book, now()), shared_books(reader))
    )
    return await ctx.show(
        "impact.html", book=book._asdict(), shared=shared, impact=impact, **_charts(impact)
    )


def shared_books(reader: Reader) -> list[Rulebook]:
    """Those that have a rule, the tenant's first."""
    roles = {rule.role_id or "" for rule in reader.view(TENANT).scan(RULES)}
    return [Rulebook.shared(role) for role in sorted(roles)]


def with_names(reader: Reader, book: Rulebook, conflicts: list[Json]) -> list[Json]:
    """Each with the other rule's name and rulebook."""
    named = []
    for one in conflicts:
        theirs = Rulebook.shared(one["role_id"]) if "scope" in one else book
        rival = reader.view(theirs.owner).get(RULES, theirs.key(one["rule_id"]))
        named.append(one | theirs._asdict() | {"name": rival and rival.name})
    return named


def _charts(impact: Json) -> Json:
    return {
        "applications": formats.by_day(impact["applications_over_time"], "count", 1),
        "savings": formats.by_day(impact["savings_over_time"], "savings_usd", 0.01),
    }
