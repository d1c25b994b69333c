"""The questions and insights that wait for a person."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from habitus.api.console import cards
from habitus.api.console.page import PAGE_SIZE, Page, PageContext, page_router
from habitus.memory.kernel.context import Reader
from habitus.memory.roles.records import PATTERNS
from habitus.memory.rules.queries import list_insights
from habitus.schemas.envelope import Json
from habitus.schemas.parsing import clean_text
from habitus.service import directory
from habitus.service.rules import now

router, parts = page_router(), APIRouter()

MOST_WATCHED = 500
_Id = Annotated[str, Field(min_length=1, max_length=4096)]


class Sent(BaseModel):
    choice: _Id
    decided_by: _Id


class Watched(BaseModel):
    """A card that a page has, and the answer that was given on it."""

    kind: Literal["question", "insight"]
    user_id: _Id
    id: _Id
    sent: Sent | None = None


@router.get("/")
async def inbox(ctx: Page) -> Response:
    found = await ctx.session.read(lambda reader: _read(reader, ctx, []))
    if ctx.page > found["pages"]:  # what was there has been answered
        return RedirectResponse(ctx.here(page=found["pages"]), 303)
    people = {*await directory.users(ctx.session), *found["approvers"]}
    return await ctx.show("inbox.html", people=sorted(people)[: directory.MOST_LISTED], **found)


@parts.post("/console/inbox/cards")
async def fresh_cards(
    ctx: Page,
    watched: Annotated[tuple[Watched, ...], Body(embed=True, max_length=MOST_WATCHED)] = (),
) -> Response:
    """This page's cards and the watched ones. One that is closed and has no record is left out."""
    found = await ctx.session.read(lambda reader: _read(reader, ctx, watched))
    return ctx.render("inbox_cards.html", **found)


def _read(reader: Reader, ctx: PageContext, watched: Sequence[Watched]) -> Json:
    person = ctx.user
    questions = cards.open_questions(reader, person)
    insights = list_insights(reader, person, "open")
    listed = max(len(questions), len(insights))
    needing = sum(one.needs(person) for one in questions)
    is_own = person == ctx.who.user_id
    return {
        "questions": _questions(reader, ctx, questions, watched),
        "insights": _insights(ctx, insights, watched),
        "needing": needing,
        "waiting": len(questions) - needing,
        "proposed": len(insights),
        "promotions": _promotions(reader) if person is None else {},
        "open_questions": needing if is_own else cards.count_needing(reader, ctx.who.user_id),
        "approvers": {person for one in questions for person in one.people},
        "listed": listed,
        "pages": max(-(-listed // PAGE_SIZE), 1),
        "now": now(),
    }


def _questions(
    reader: Reader, ctx: PageContext, questions: list[cards.Asked], watched: Sequence[Watched]
) -> list[Json]:
    by_place = {(one.user_id, one.request_id): one for one in questions}
    sent = {
        (clean_text(one.user_id), clean_text(one.id)): one.sent
        for one in watched
        if one.kind == "question"
    }
    return [
        cards.show_card(reader, ctx.who, asked) | {"sent": sent.get(place)}
        for place in dict.fromkeys([*ctx.cut(list(by_place))[:PAGE_SIZE], *sent])
        if (asked := by_place.get(place) or cards.closed_approval(reader, ctx.user, *place))
    ]


def _insights(ctx: PageContext, insights: list[Json], watched: Sequence[Watched]) -> list[Json]:
    places = {(one.user_id, one.id) for one in watched if one.kind == "insight"}
    places |= {(one["user_id"], one["id"]) for one in ctx.cut(insights)[:PAGE_SIZE]}
    return [one for one in insights if (one["user_id"], one["id"]) in places]


def _promotions(reader: Reader) -> dict[str, int]:
    """How many wait for an admin, by role."""
    if not reader.view("").policy.promotion_needs_approval:
        return {}
    return Counter(role for role, pattern in reader.rows(PATTERNS) if pattern.review == "pending")
