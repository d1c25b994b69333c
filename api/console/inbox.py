"""The questions and insights that wait for a person."""

from fastapi import Response

from habitus.api.console.page import Visiting, page_router
from habitus.memory.rules import queries

router = page_router()


@router.get("/")
async def inbox(visit: Visiting) -> Response:
    questions, insights = await visit.session.read(
        lambda reader: (
            queries.list_questions(reader, visit.user, **visit.window),
            queries.list_insights(reader, visit.user, "open", **visit.window),
        )
    )
    return await visit.show("inbox.html", questions=questions, insights=insights)
