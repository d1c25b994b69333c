"""Writing a rule. It is reviewed first, and the review's button saves just what was reviewed."""

from typing import Annotated, get_args
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, Request, Response
from msgspec.structs import replace

from habitus.api.console import rule_fields
from habitus.api.console.page import Page, PageContext, Text, page_router
from habitus.api.console.rules import Book, rulebook, shared_books, with_names
from habitus.memory.kernel.context import Reader
from habitus.memory.rules import transfer
from habitus.memory.rules.conflicts import find_conflicts
from habitus.memory.rules.records import definition
from habitus.memory.rules.rulebooks import Rulebook
from habitus.memory.rules.validate import build_rule
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.parsing import clean_text
from habitus.schemas.rules import Scope
from habitus.service import explain
from habitus.service.access.events import check_scope
from habitus.service.rules import now

router = page_router()
parts = APIRouter(prefix="/console/rule-form")

_NEWEST_SAVE = 2**62
_BACKTEST_BYTES = 16 << 20
_DIFFERENCES_LISTED = 8
_LONGEST_USER_ID = 255


@router.get("/console/rule-form")
async def rule_form(ctx: Page, book: Book, id: Text = "") -> Response:
    check_scope(ctx.who, book.fields)
    rule, shared = await _standing(ctx, book, id), await ctx.session.read(shared_books)
    return await ctx.show("rule_form.html", book=book, rule=rule, shared=shared, fields=rule_fields)


async def _standing(ctx: PageContext, book: Rulebook, rule_id: str) -> Json:
    if not rule_id:
        return {}
    return await ctx.session.read(lambda reader: definition(book.rule_named(reader, rule_id)[1]))


def _book_in(ctx: PageContext, form: dict[str, list[str]]) -> Rulebook:
    scope, user, role = (form.get(name, [""])[0] for name in ("scope", "user", "role_id"))
    if (scope := scope or "user") not in get_args(Scope):
        raise Refusal("invalid_rule", f"scope: not one of {', '.join(get_args(Scope))}")
    check_scope(ctx.who, {"scope": scope})
    if scope == "user":
        if not user.strip() or "\x00" in user or len(user) > _LONGEST_USER_ID:
            raise Refusal("invalid_rule", "user: name the user whose rule this is")
        ctx.who.check_user(user, "user")
    return rulebook(scope, user, clean_text(role))


async def _draft(request: Request, ctx: Page, id: Text = "") -> tuple[Rulebook, Json]:
    """Whose it is, and the checked rule."""
    form = parse_qs((await request.body()).decode(errors="replace"))
    book = _book_in(ctx, form)
    written = rule_fields.rule_from(form, await _standing(ctx, book, id))
    try:
        (rule,) = transfer.checked_rules([written], ctx.session.settings, book)
    except Refusal as refusal:
        raise Refusal(refusal.reason, refusal.detail.removeprefix("rule 1: ")) from None
    if not id:
        del rule["id"]  # made from its content, it could be that of a rule that was edited since
    return book, rule


Draft = Annotated[tuple[Rulebook, Json], Depends(_draft)]


@parts.post("/review")
async def review(ctx: Page, draft: Draft) -> Response:
    book, rule = draft

    def conflicts(reader: Reader) -> list[Json]:
        unsaved = replace(build_rule(rule, "new"), saved=_NEWEST_SAVE)
        return with_names(reader, book, find_conflicts(reader.view(book.owner), unsaved, now()))

    found = await ctx.session.read(conflicts)
    return ctx.render("review.html", book=book._asdict(), rule=rule, conflicts=found)


@parts.post("/backtest")
async def backtest(ctx: Page, draft: Draft, since: Text = "7d") -> Response:
    (_, user, _), rule = draft
    report = await explain.backtest(
        ctx.session, [rule], since, user, listed=_DIFFERENCES_LISTED, most_bytes=_BACKTEST_BYTES
    )
    return ctx.render("backtest.html", report=report, of_all=user is None)
