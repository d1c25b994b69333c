"""What each role remembers, who taught it, and what a quarantine would take."""

from typing import Any, Literal

from fastapi import Response

from habitus.api.console.page import Page, Text, page_router
from habitus.memory.kernel.context import Reader
from habitus.memory.roles import queries
from habitus.memory.roles.queries import explain
from habitus.memory.roles.shown import PatternStatus

router = page_router()


@router.get("/console/memory")
async def list_roles(ctx: Page) -> Response:
    roles = await ctx.session.read(lambda reader: queries.roles(reader, **ctx.window))
    return await ctx.show("roles.html", roles=roles)


@router.get("/console/role")
async def show_role(
    ctx: Page, role: Text, show: Literal[PatternStatus, "archived"] | None = None
) -> Response:
    def read(reader: Reader) -> list[Any]:
        limit, offset = ctx.window["limit"], ctx.window["offset"]
        if show == "archived":
            return queries.archive(reader, role, limit=limit, offset=offset)
        return queries.patterns(reader, role, status=show, limit=limit, offset=offset)

    return await ctx.show("role.html", role=role, show=show, rows=await ctx.session.read(read))


@router.get("/console/entry")
async def show_entry(ctx: Page, role: Text, key: Text, digest: Text = "") -> Response:
    told = await ctx.session.read(lambda reader: explain(reader, role, key, digest or None))
    return await ctx.show("entry.html", told=told, digest=digest or None)
