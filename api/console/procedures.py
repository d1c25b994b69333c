"""A user's procedures, and the catalogue and templates that more can be taken from."""

from fastapi import Response

from habitus.api.console.page import Page, Text, page_router
from habitus.memory.procedures import advice, catalogue, discovery, queries, templates
from habitus.memory.procedures.records import PROCEDURES
from habitus.service.rules import now

router = page_router()


@router.get("/console/procedures")
async def list_procedures(ctx: Page) -> Response:
    user = await ctx.settle_on_user(PROCEDURES) or ""
    found = await ctx.session.read(
        lambda reader: {
            "procedures": ctx.cut(queries.procedures(reader, user)),
            "shortcuts": queries.shortcuts(reader, user),
            "runs": queries.runs(reader, user),
            "proposals": discovery.proposals(reader, user),
            "advice": advice.advice(reader, user, now()),
        }
    )
    return await ctx.show("procedures.html", **found)


@router.get("/console/catalogue")
async def show_catalogue(ctx: Page, q: Text = "") -> Response:
    found = await ctx.session.read(lambda reader: catalogue.search(reader, q, None))
    return await ctx.show(
        "catalogue.html", q=q, listings=ctx.cut(found), templates=templates.templates()
    )
