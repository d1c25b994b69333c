"""The live feed of decisions, and the stream's lag and dead letters."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Response

from habitus.api.console.page import PAGE_SIZE, Page, Text, page_router
from habitus.schemas.envelope import Json
from habitus.service import explain, operations

router = page_router()
parts = APIRouter(prefix="/console/decisions")


async def _commands(ctx: Page, notable: bool = False) -> list[Json]:
    return await operations.recent_commands(ctx.session, ctx.user, PAGE_SIZE, routine=not notable)


Commands = Annotated[list[Json], Depends(_commands)]


@router.get("/console/decisions")
async def show_feed(ctx: Page, commands: Commands, notable: bool = False) -> Response:
    return await ctx.show("decisions.html", commands=commands, notable=notable)


@parts.get("/latest")
async def latest_decisions(ctx: Page, commands: Commands) -> Response:
    return ctx.render("feed.html", commands=commands)


@parts.get("/explanation")
async def explain_decision(ctx: Page, event: Text) -> Response:
    told = await explain.explain_event(ctx.session, event, ctx.user)
    return ctx.render("explanation.html", told=told)


@router.get("/console/operations")
async def show_operations(ctx: Page) -> Response:
    lag, letters = await asyncio.gather(
        operations.lag(ctx.session.backend),
        operations.recent_dead_letters(ctx.session, ctx.user, PAGE_SIZE),
    )
    return await ctx.show("operations.html", lag=lag, letters=letters)
