"""A user's recall playbook, and what each version changed."""

from typing import Annotated

from fastapi import Query, Response

from habitus.api.console.page import Page, page_router
from habitus.memory.kernel.context import Reader
from habitus.memory.recall import queries
from habitus.memory.recall.records import PROFILES
from habitus.memory.recall.versions import bullets_at
from habitus.schemas.envelope import Json

router = page_router()


@router.get("/console/playbook")
async def show_playbook(
    ctx: Page, version: Annotated[int | None, Query(ge=1, le=10**9)] = None
) -> Response:
    user = await ctx.settle_on_user(PROFILES) or ""

    def read(reader: Reader) -> Json:
        profile = reader.view(user).get(PROFILES)
        if profile is None or not profile.version:
            return {"playbook": None, "turns": profile.turns if profile else 0}
        shown = version or profile.version
        comparable = shown == 1 or bullets_at(reader.view(user), shown - 1) is not None
        return {
            "history": queries.history(reader, user, **ctx.window),
            "latest": profile.version,
            "playbook": queries.playbook(reader, user, shown),
            "diff": queries.diff(reader, user, None, shown) if comparable else None,
        }

    return await ctx.show("playbook.html", **await ctx.session.read(read))
