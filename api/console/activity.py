"""The live feed of decisions, and the stream's lag and dead letters."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Response

from habitus.api.console.page import PAGE_SIZE, Text, Visiting, page_router
from habitus.schemas.envelope import Json
from habitus.service import explain, operations

router = page_router()
parts = APIRouter(prefix="/console/decisions")


async def _commands(visit: Visiting, notable: bool = False) -> list[Json]:
    return await operations.recent_commands(
        visit.session, visit.user, PAGE_SIZE, routine=not notable
    )


Commands = Annotated[list[Json], Depends(_commands)]


@router.get("/console/decisions")
async def show_feed(visit: Visiting, commands: Commands, notable: bool = False) -> Response:
    return await visit.show("decisions.html", commands=commands, notable=notable)


@parts.get("/latest")
async def latest_decisions(visit: Visiting, commands: Commands) -> Response:
    return visit.render("feed.html", commands=commands)


@parts.get("/explanation")
async def explain_decision(visit: Visiting, event: Text) -> Response:
    told = await explain.explain_event(visit.session, event, visit.user)
    return visit.render("explanation.html", told=told)


@router.get("/console/operations")
async def show_operations(visit: Visiting) -> Response:
    lag, letters = await asyncio.gather(
        operations.lag(visit.session.backend),
        operations.recent_dead_letters(visit.session, visit.user, PAGE_SIZE),
    )
    return await visit.show("operations.html", lag=lag, letters=letters)
