"""Why a past event got its answer, and what other rules would have answered."""

from typing import Annotated

from fastapi import Path, Query

from habitus.api.http import USER, Caller, Document, UserId, id_router, takes
from habitus.schemas.envelope import Id, Json
from habitus.schemas.rules import EXAMPLE_RULE
from habitus.service import explain

router = id_router("rules")

_MOST_BYTES = 16 << 20  # of events, which the server holds while it plays them


@router.get(f"{USER}/explain/{{event_id}}")
async def explain_event(caller: Caller, user_id: UserId, event_id: Annotated[Id, Path()]) -> Json:
    """Each rule as it stood then, why it did or did not match, and the winner's origin."""
    return await explain.explain_event(caller, event_id, user_id)


@router.post(f"{USER}/backtest", openapi_extra=takes({"rules": [EXAMPLE_RULE]}))
async def backtest(
    caller: Caller,
    user_id: UserId,
    rules: Document,
    since: Annotated[str, Query(max_length=100, description="A time, or a span: 24h.")] = "7d",
    limit: Annotated[int, Query(ge=0, le=1000, description="Differences to list.")] = 100,
) -> Json:
    """Play the user's past events with and without these rules. It changes nothing."""
    return await explain.backtest(
        caller, rules, since, user_id, listed=limit, most_bytes=_MOST_BYTES
    )
