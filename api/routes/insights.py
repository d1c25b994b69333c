"""The rules that habitus proposes to a user."""

from typing import Annotated

from fastapi import Path

from habitus.api.http import USER, Caller, Page, Paging, UserId, id_router
from habitus.memory.rules import queries
from habitus.memory.rules.insights.offers import InsightStatus
from habitus.schemas.envelope import Json
from habitus.schemas.rules import InsightId
from habitus.service import rules

router = id_router("insights")

_INSIGHT = f"{USER}/insights/{{insight_id}}"
_Id = Annotated[InsightId, Path()]


@router.get(f"{USER}/insights")
async def list_insights(
    caller: Caller, user_id: UserId, paging: Paging, status: InsightStatus | None = None
) -> Page[Json]:
    """Newest first."""
    return await paging.read(caller, queries.list_insights, user_id, status)


@router.post(f"{_INSIGHT}/apply")
async def apply_insight(caller: Caller, user_id: UserId, insight_id: _Id) -> Json:
    """Create the rule that it proposes. The answer is that rule."""
    return await rules.apply_insight(caller, user_id, insight_id)


@router.post(f"{_INSIGHT}/dismiss", status_code=204)
async def dismiss_insight(caller: Caller, user_id: UserId, insight_id: _Id) -> None:
    """Take it off the open list. It can still be applied."""
    await rules.dismiss_insight(caller, user_id, insight_id)
