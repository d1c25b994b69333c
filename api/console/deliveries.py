"""What the webhook's receiver has not taken."""

from fastapi import Response

from habitus.api.console.page import Page, page_router
from habitus.service import deliveries

router = page_router()


@router.get("/console/deliveries")
async def show_deliveries(ctx: Page) -> Response:
    kept = await deliveries.list_kept(ctx.session, **ctx.window)
    total = await deliveries.count_kept(ctx.session)
    return await ctx.show("deliveries.html", kept=kept, total=total)
