"""The questions and insights that wait for a person."""

from fastapi import Response

from habitus.api.console.page import Page, page_router
from habitus.memory.rules import queries

router = page_router()


@router.get("/")
async def inbox(ctx: Page) -> Response:
    questions, insights = await ctx.session.read(
        lambda reader: (
            queries.list_questions(reader, ctx.user, **ctx.window),
            queries.list_insights(reader, ctx.user, "open", **ctx.window),
        )
    )
    return await ctx.show("inbox.html", questions=questions, insights=insights)
