"""Who changed what."""

from fastapi import Response

from habitus.api.console.page import Page, Text, page_router
from habitus.service.access import audit, keys

router = page_router()


@router.get("/console/audit")
async def show_audit(ctx: Page, actor: Text = "", action: Text = "") -> Response:
    database, tenant = ctx.session.backend.store.database, ctx.session.tenant
    changes = await audit.trail(
        database,
        [tenant],
        user_id=ctx.user,
        actor=actor or None,
        action=action or None,
        **ctx.window,
    )
    names = await keys.names_of(database, {change.actor for change in changes})
    return await ctx.show("audit.html", changes=changes, names=names, actor=actor, action=action)
