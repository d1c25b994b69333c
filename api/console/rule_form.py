"""Writing a rule. It is reviewed first, and the review's button saves just what was reviewed."""

from typing import Annotated
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, Request, Response
from msgspec.structs import replace

from habitus.api.console import rule_fields
from habitus.api.console.page import Page, PageContext, Text, page_router
from habitus.api.console.rules import with_names
from habitus.memory.kernel.context import Reader
from habitus.memory.rules import transfer
from habitus.memory.rules.conflicts import find_conflicts
from habitus.memory.rules.editing import existing
from habitus.memory.rules.records import definition
from habitus.memory.rules.validate import build_rule
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.service import explain
from habitus.service.rules import now

router = page_router()
parts = APIRouter(prefix="/console/rule-form")

_NEWEST_SAVE = 2**62
_BACKTEST_BYTES = 16 << 20
_DIFFERENCES_LISTED = 8
_LONGEST_USER_ID = 255


@router.get("/console/rule-form")
async def rule_form(ctx: Page, id: Text = "") -> Response:
    rule = await _standing(ctx, ctx.user or "", id)
    return await ctx.show("rule_form.html", rule=rule, fields=rule_fields)


async def _standing(ctx: PageContext, user: str, rule_id: str) -> Json:
    if not rule_id:
        return {}
    return await ctx.session.read(lambda r: definition(existing(r.view(user), rule_id)))


async def _draft(request: Request, ctx: Page, id: Text = "") -> tuple[str, Json]:
    """The user, and the checked rule."""
    form = parse_qs((await request.body()).decode(errors="replace"))
    user = form.get("user", [""])[0]
    if not user.strip() or "\x00" in user or len(user) > _LONGEST_USER_ID:
        raise Refusal("invalid_rule", "user: name the user whose rule this is")
    ctx.who.check_user(user, "user")
    written = rule_fields.rule_from(form, await _standing(ctx, user, id))
    try:
        (rule,) = transfer.checked_rules([written], ctx.session.settings)
    except Refusal as refusal:
        raise Refusal(refusal.reason, refusal.detail.removeprefix("rule 1: ")) from None
    if not id:
        del rule["id"]  # made from its content, it could be that of a rule that was edited since
    return user, rule


Draft = Annotated[tuple[str, Json], Depends(_draft)]


@parts.post("/review")
async def review(ctx: Page, draft: Draft) -> Response:
    user, rule = draft

    def conflicts(reader: Reader) -> list[Json]:
        view, unsaved = reader.view(user), replace(build_rule(rule, "new"), saved=_NEWEST_SAVE)
        return with_names(view, find_conflicts(view, unsaved, now()))

    found = await ctx.session.read(conflicts)
    return ctx.render("review.html", owner=user, rule=rule, conflicts=found)


@parts.post("/backtest")
async def backtest(ctx: Page, draft: Draft, since: Text = "7d") -> Response:
    user, rule = draft
    report = await explain.backtest(
        ctx.session, [rule], since, user, listed=_DIFFERENCES_LISTED, most_bytes=_BACKTEST_BYTES
    )
    return ctx.render("backtest.html", report=report)
