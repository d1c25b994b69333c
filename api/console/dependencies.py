"""How each dependency stands, and the history of one of them."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from habitus.api.console import timelines
from habitus.api.console.page import Page, Text, page_router
from habitus.memory.fleet import queries
from habitus.memory.kernel.context import Reader
from habitus.schemas.clock import wall_clock
from habitus.schemas.parsing import clean_text
from habitus.service.dependencies import USUAL_MINUTES

router = page_router()
parts = APIRouter()


async def _shown(
    ctx: Page,
    plugin: Text = "",
    minutes: Annotated[int, Query(ge=1, le=queries.MINUTES_KEPT)] = USUAL_MINUTES,
) -> dict[str, Any]:
    """With no plugin, the history is that of the first in the list."""

    def read(reader: Reader) -> tuple[list[queries.Standing], queries.Report | None]:
        now = wall_clock()
        found = queries.list_dependencies(reader, now, **ctx.window)
        chosen = clean_text(plugin) or (found[0].plugin if found else "")
        return found, queries.report_on(reader, chosen, now, minutes) if chosen else None

    found, report = await ctx.session.read(read)
    history = report.history if report else []
    return {
        "dependencies": found,
        "chosen": report and report.dependency,
        "minutes": minutes,
        "stretches": queries.by_state(history),
        "timeline": timelines.draw(history) if history else None,
    }


Shown = Annotated[dict[str, Any], Depends(_shown)]


@router.get("/console/dependencies")
async def show_dependencies(ctx: Page, shown: Shown) -> Response:
    return await ctx.show("dependencies.html", **shown)


@parts.get("/console/dependencies/latest")
async def latest_dependencies(ctx: Page, shown: Shown) -> Response:
    return ctx.render("dependency_board.html", **shown)
