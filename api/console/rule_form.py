"""Writing a rule. It is reviewed first, and the review's button saves just what was reviewed."""

import uuid
from typing import Annotated, NamedTuple, get_args
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, Request, Response
from msgspec.structs import replace

from habitus.api.console import rule_fields
from habitus.api.console.page import Page, PageContext, Text, page_router
from habitus.api.console.rules import Book, rulebook, shared_books, with_names
from habitus.memory.kernel.context import Reader
from habitus.memory.rules import transfer, weakening
from habitus.memory.rules.conflicts import find_conflicts
from habitus.memory.rules.faults import faults_of
from habitus.memory.rules.records import StoredRule, definition
from habitus.memory.rules.rulebooks import Rulebook
from habitus.memory.rules.validate import build_rule
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.parsing import clean_text
from habitus.schemas.rules import Scope
from habitus.service import explain
from habitus.service.access.approvers import KeyHolders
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
    stored, shared = await _standing(ctx, book, id), await ctx.session.read(shared_books)
    rule = definition(stored) if stored else {}
    return await ctx.show("rule_form.html", book=book, rule=rule, shared=shared, fields=rule_fields)


async def _standing(ctx: PageContext, book: Rulebook, rule_id: str) -> StoredRule | None:
    if not rule_id:
        return None
    return await ctx.session.read(lambda reader: book.rule_named(reader, rule_id)[1])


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


class _Draft(NamedTuple):
    book: Rulebook
    rule: Json  # checked
    before: StoredRule | None


async def _draft(request: Request, ctx: Page, id: Text = "") -> _Draft:
    form = parse_qs((await request.body()).decode(errors="replace"))
    book = _book_in(ctx, form)
    before = await _standing(ctx, book, id)
    written = rule_fields.rule_from(form, definition(before) if before else {})
    try:
        rule = transfer.checked_rule(written, ctx.session.settings, book, before)
    except Refusal as refusal:
        faults = faults_of(book.place(written), refusal) if _is_of_params(refusal) else []
        details = [f"{'.'.join(map(str, path))}: {problem}" for path, problem in faults]
        detail = "; ".join(details) or refusal.detail.removeprefix("rule.").removeprefix("rule: ")
        raise Refusal(refusal.reason, detail) from None
    # An id that is made from its content could be that of a rule that was edited since.
    return _Draft(book, rule if before else rule | {"id": uuid.uuid4().hex}, before)


def _is_of_params(refusal: Refusal) -> bool:
    """As a whole, so that it has yet to be told which field is at fault."""
    return refusal.detail.startswith("rule.action.params: ")


Draft = Annotated[_Draft, Depends(_draft)]


@parts.post("/review")
async def review(ctx: Page, draft: Draft) -> Response:
    book, rule, before = draft
    unsaved = replace(build_rule(rule, "", before), saved=_NEWEST_SAVE)
    if before is None:
        del rule["id"]
        unsaved = replace(unsaved, id="new")

    def conflicts(reader: Reader) -> list[Json]:
        return with_names(reader, book, find_conflicts(reader.view(book.owner), unsaved, now()))

    return ctx.render(
        "review.html",
        book=book._asdict(),
        rule=rule,
        conflicts=await ctx.session.read(conflicts),
        weakens=weakening.of_a_guard(before, unsaved),
        warnings=list((await KeyHolders.of(ctx.session)).warnings(unsaved)),
    )


@parts.post("/backtest")
async def backtest(ctx: Page, draft: Draft, since: Text = "7d") -> Response:
    (_, user, _), rule, _ = draft
    report = await explain.try_change(
        ctx.session, [rule], since, user, listed=_DIFFERENCES_LISTED, most_bytes=_BACKTEST_BYTES
    )
    return ctx.render("backtest.html", report=report, rule=rule, of_all=user is None)
