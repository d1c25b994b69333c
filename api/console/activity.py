"""The live feed of decisions, and the stream's lag and dead letters."""

import asyncio

from fastapi import APIRouter, Response

from habitus.api import hindsight, operations
from habitus.api.console.visit import PAGE_SIZE, Text, Visiting, page_router

router = page_router()
parts = APIRouter(prefix="/console/decisions")


@router.get("/console/decisions")
async def show_feed(visit: Visiting) -> Response:
    commands = await operations.recent_commands(visit.session, visit.user, PAGE_SIZE)
    return await visit.show("decisions.html", commands=commands)


@parts.get("/latest")
async def latest_decisions(visit: Visiting) -> Response:
    commands = await operations.recent_commands(visit.session, visit.user, PAGE_SIZE)
    return visit.render("feed.html", commands=commands)


@parts.get("/explanation")
async def explain_decision(visit: Visiting, event: Text) -> Response:
    told = await hindsight.explain_event(visit.session, event, visit.user)
    return visit.render("explanation.html", told=told)


@router.get("/console/operations")
async def show_operations(visit: Visiting) -> Response:
    lag, letters = await asyncio.gather(
        operations.lag(visit.session.gateway),
        operations.recent_dead_letters(visit.session, visit.user, PAGE_SIZE),
    )
    return await visit.show("operations.html", lag=lag, letters=letters)
