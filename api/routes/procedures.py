"""A user's procedures, shortcuts and runs, and the ways to get more."""

from typing import Annotated, Literal

from fastapi import Body, Path

from habitus.api.http import USER, Caller, Limit, Offset, Page, id_router, page_of
from habitus.memory.procedures import discovery, queries, templates
from habitus.memory.procedures.trials import Trial
from habitus.schemas.envelope import Json, Model, Name
from habitus.schemas.errors import Refusal
from habitus.schemas.procedures import Prose, Saved
from habitus.service import procedures

router = id_router("procedures")

InPath = Annotated[Name, Path()]


class Installation(Model):
    template: Name
    params: Json | None = None
    name: Name | None = None
    replace: bool = False


class Acceptance(Model):
    name: Name | None = None
    trigger_pattern: Prose | None = None


class Proposal(Model):
    id: str
    steps: list[str]
    repeats: list[str]
    support: int
    consistency: float
    runs: int
    success_rate: float
    other_runs: int
    other_success_rate: float | None
    trial: Trial
    message: str
    procedure: Json


class Advice(Model):
    kind: Literal["improve", "remove", "feature", "merge"]
    procedures: list[str]
    message: str


@router.get(f"{USER}/procedures/{{name}}")
async def get_procedure(caller: Caller, user_id: InPath, name: InPath) -> Json:
    """One procedure as it was written, with its metrics."""
    return await caller.read(lambda reader: queries.procedure(reader, user_id, name))


@router.put(f"{USER}/procedures/{{name}}", response_model=Saved)
async def put_procedure(caller: Caller, user_id: InPath, name: InPath, procedure: Json) -> Json:
    """Create or replace the procedure of this name. It keeps its metrics."""
    if procedure.get("name", name) != name:
        raise Refusal("invalid_procedure", "procedure.name: differs from the name in the URL")
    return await procedures.save(caller, user_id, {"name": name} | procedure)


@router.delete(f"{USER}/procedures/{{name}}", status_code=204)
async def delete_procedure(caller: Caller, user_id: InPath, name: InPath) -> None:
    """Remove a procedure. Runs that have begun go on."""
    await procedures.delete(caller, user_id, name)


@router.delete(f"{USER}/shortcuts/{{phrase}}", status_code=204)
async def delete_shortcut(caller: Caller, user_id: InPath, phrase: InPath) -> None:
    """Forget a shortcut."""
    await procedures.forget_shortcut(caller, user_id, phrase)


@router.get(f"{USER}/procedures")
async def list_procedures(
    caller: Caller, user_id: InPath, limit: Limit = 100, offset: Offset = 0
) -> Page[Json]:
    """The user's procedures by name, with their metrics. The items can be imported as they are."""
    return page_of(await caller.read(lambda r: queries.procedures(r, user_id)), limit, offset)


@router.post(f"{USER}/procedures", response_model=Saved | list[Saved])
async def save_procedures(
    caller: Caller, user_id: InPath, body: Annotated[Json | list[Json], Body()]
) -> Json | list[Json]:
    """Save one procedure, or import a list. If any is invalid, none is saved."""
    if isinstance(body, list):
        return await procedures.save_all(caller, user_id, body)
    return await procedures.save(caller, user_id, body)


@router.get(f"{USER}/shortcuts")
async def list_shortcuts(
    caller: Caller, user_id: InPath, limit: Limit = 100, offset: Offset = 0
) -> Page[Json]:
    """What the user taught with "When I say X, Y"."""
    return page_of(await caller.read(lambda r: queries.shortcuts(r, user_id)), limit, offset)


@router.get(f"{USER}/procedure-runs")
async def list_runs(
    caller: Caller, user_id: InPath, limit: Limit = 100, offset: Offset = 0
) -> Page[Json]:
    """The runs under way, each with the call or the question that it waits on."""
    return page_of(await caller.read(lambda r: queries.runs(r, user_id)), limit, offset)


@router.get(f"{USER}/procedure-advice", response_model=Page[Advice])
async def list_advice(
    caller: Caller, user_id: InPath, limit: Limit = 100, offset: Offset = 0
) -> Page[Json]:
    """Which procedures to improve, remove, feature or merge."""
    return page_of(await procedures.advise(caller, user_id), limit, offset)


@router.get(f"{USER}/procedure-proposals", response_model=Page[Proposal])
async def list_proposals(
    caller: Caller, user_id: InPath, limit: Limit = 100, offset: Offset = 0
) -> Page[Json]:
    """Sequences of steps that recur in the user's completed UOWs."""
    return page_of(await caller.read(lambda r: discovery.proposals(r, user_id)), limit, offset)


@router.post(f"{USER}/procedure-proposals/{{proposal_id}}/accept", response_model=Saved)
async def accept_proposal(
    caller: Caller, user_id: InPath, proposal_id: InPath, body: Acceptance | None = None
) -> Json:
    """Save a proposal as a procedure, under a name and a trigger of your own if you wish."""
    own = body or Acceptance()
    return await procedures.accept(caller, user_id, proposal_id, own.name, own.trigger_pattern)


@router.get("/v1/procedure-templates")
async def list_templates(limit: Limit = 100, offset: Offset = 0) -> Page[Json]:
    """The ready-made procedures, with their parameters."""
    return page_of(templates.templates(), limit, offset)


@router.post(f"{USER}/procedure-installs", response_model=Saved)
async def install_template(caller: Caller, user_id: InPath, body: Installation) -> Json:
    """Fill a template's parameters, and save the result."""
    params = body.params or {}
    return await procedures.install(caller, user_id, body.template, params, body.name, body.replace)
