"""The record of approvals."""

from datetime import date
from typing import Annotated, Literal, get_args

from fastapi import Depends, Response

from habitus.api.console.page import Page, Text, page_router
from habitus.api.routes.approvals import download
from habitus.memory.rules.approvals.queries import ApprovalFilter, list_approvals
from habitus.memory.rules.approvals.records import Outcome
from habitus.schemas.errors import Refusal
from habitus.schemas.parsing import clean_text
from habitus.schemas.times import DAY, parse_time

router = page_router()


def _filter(
    ctx: Page,
    q: Text = "",
    person: Text = "",
    of: Text = "",
    rule: Text = "",
    outcome: Literal[Outcome, ""] = "",
    since: Text = "",
    through: Text = "",
) -> ApprovalFilter:
    """`of` names the step's user, since `user` is always the one whose key this is."""
    return ApprovalFilter(
        user_id=_typed(of),
        person=_typed(person),
        rule_id=_typed(rule),
        outcome=outcome or None,
        text=_typed(q),
        since=_midnight("since", since) if since else None,
        until=_midnight("through", through) + DAY if through else None,
        seen_by=None if ctx.who.scope == "admin" else ctx.who.user_id,
    )


def _typed(text: str) -> str | None:
    return clean_text(text).strip() or None


def _midnight(field: str, day: str) -> int:
    try:
        return parse_time(f"{date.fromisoformat(day)}T00:00:00Z")
    except ValueError:
        raise Refusal("invalid_event", f"{field}: not a day such as 2026-03-02") from None


Wanted = Annotated[ApprovalFilter, Depends(_filter)]


@router.get("/console/approvals")
async def show_approvals(ctx: Page, wanted: Wanted) -> Response:
    found = await ctx.session.read(lambda reader: list_approvals(reader, wanted, **ctx.window))
    return await ctx.show(
        "approvals.html",
        approvals=found,
        filtered=wanted != ApprovalFilter(seen_by=wanted.seen_by),
        outcomes=get_args(Outcome),
    )


@router.get("/console/approvals.csv")
async def export_approvals(ctx: Page, wanted: Wanted) -> Response:
    return await download(ctx.session, wanted, "csv")
