"""A user's procedures, and the catalogue and templates that more can be taken from."""

from fastapi import Response

from habitus.api.console.page import Text, Visiting, page_router
from habitus.memory.procedures import advice, catalogue, discovery, queries, templates
from habitus.memory.procedures.records import PROCEDURES
from habitus.service.rules import now

router = page_router()


@router.get("/console/procedures")
async def list_procedures(visit: Visiting) -> Response:
    user = await visit.settle_on_user(PROCEDURES) or ""
    found = await visit.session.read(
        lambda reader: {
            "procedures": visit.cut(queries.procedures(reader, user)),
            "shortcuts": queries.shortcuts(reader, user),
            "runs": queries.runs(reader, user),
            "proposals": discovery.proposals(reader, user),
            "advice": advice.advice(reader, user, now()),
        }
    )
    return await visit.show("procedures.html", **found)


@router.get("/console/catalogue")
async def show_catalogue(visit: Visiting, q: Text = "") -> Response:
    found = await visit.session.read(lambda reader: catalogue.search(reader, q, None))
    return await visit.show(
        "catalogue.html", q=q, listings=visit.cut(found), templates=templates.templates()
    )
