"""The workflows, and each one's process map, conditions and accuracy."""

import asyncio

from fastapi import Response

from habitus.api.console.page import Page, Text, page_router
from habitus.memory.guidance import queries
from habitus.service.guidance.page import render

router = page_router()


@router.get("/console/workflows")
async def list_workflows(ctx: Page) -> Response:
    found = await ctx.session.read(lambda reader: queries.list_workflows(reader, **ctx.window))
    return await ctx.show("workflows.html", workflows=found)


@router.get("/console/workflow")
async def show_workflow(ctx: Page, agent_id: Text = "") -> Response:
    found = await ctx.request.app.state.guide.guidance(ctx.session, agent_id)
    drawn = await asyncio.to_thread(render, found.process_map, found.conditions, found.accuracy)
    return await ctx.show("workflow.html", agent_id=found.agent_id, guidance=drawn)
