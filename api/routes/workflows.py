"""A tenant's workflows, and what the remembered runs of each one teach."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from habitus.api.http import Caller, Page, Paging
from habitus.memory.guidance import queries
from habitus.memory.guidance.queries import Guidance, WorkflowSummary
from habitus.service.guidance.workflows import Guide

router = APIRouter(tags=["guidance"])
# In the query, since a path can hold neither no id nor `..`.
AgentId = Annotated[str, Query(max_length=255, description="Leave out for the runs with none.")]


@router.get("/v1/workflows")
async def list_workflows(caller: Caller, paging: Paging) -> Page[WorkflowSummary]:
    """Those of which a run is remembered, by `agent_id`."""
    return await paging.read(caller, queries.list_workflows)


@router.get("/v1/guidance")
async def show_guidance(request: Request, caller: Caller, agent_id: AgentId = "") -> Guidance:
    """A workflow's process map and conditions, and how well its next steps are predicted."""
    guide: Guide = request.app.state.guide
    return await guide.guidance(caller, agent_id)
