"""Erasing a user."""

from fastapi import Request

from habitus.api.http import USER, Caller, UserId, id_router
from habitus.service.erasure import Erased, erase

router = id_router("users")


@router.delete(USER)
async def erase_user(request: Request, caller: Caller, user_id: UserId) -> Erased:
    """Forget a user for good. It answers once every worker has, and may be repeated."""
    try:
        return await erase(caller, user_id)
    finally:
        request.app.state.recaller.forget(caller.tenant, user_id)
