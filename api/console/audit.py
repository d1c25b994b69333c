"""Who changed what."""

from fastapi import Response

from habitus.api.console.page import Text, Visiting, page_router
from habitus.service.access import audit, keys

router = page_router()


@router.get("/console/audit")
async def show_audit(visit: Visiting, actor: Text = "", action: Text = "") -> Response:
    database, tenant = visit.session.backend.store.database, visit.session.tenant
    changes = await audit.trail(
        database,
        [tenant],
        user_id=visit.user,
        actor=actor or None,
        action=action or None,
        **visit.window,
    )
    names = await keys.names_of(database, {change.actor for change in changes})
    return await visit.show("audit.html", changes=changes, names=names, actor=actor, action=action)
