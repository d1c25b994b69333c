"""How a tenant's dependencies stand, and pausing and resuming them."""

from typing import Annotated

from fastapi import Path, Query

from habitus.api.http import Caller, Page, Paging, id_router
from habitus.memory.fleet import queries
from habitus.memory.fleet.queries import MINUTES_KEPT, Report, Standing
from habitus.schemas.clock import wall_clock
from habitus.schemas.envelope import Id
from habitus.service import dependencies

router = id_router("dependencies")
Plugin = Annotated[Id, Path()]


@router.get("/v1/dependencies")
async def list_dependencies(caller: Caller, paging: Paging) -> Page[Standing]:
    """The plugins that were protected or paused in the last 30 days, those in trouble first."""
    return await paging.read(caller, queries.list_dependencies, wall_clock())


@router.get("/v1/dependencies/{plugin}")
async def show_dependency(
    caller: Caller,
    plugin: Plugin,
    minutes: Annotated[int, Query(ge=1, le=MINUTES_KEPT)] = dependencies.USUAL_MINUTES,
) -> Report:
    """How it stands, and each of its latest `minutes`, oldest first."""
    return await dependencies.report(caller, plugin, minutes)


@router.post("/v1/dependencies/{plugin}/pause")
async def pause_dependency(caller: Caller, plugin: Plugin) -> Standing:
    """Hold every start of the plugin, with or without a rule, until it is resumed."""
    return await dependencies.pause(caller, plugin)


@router.post("/v1/dependencies/{plugin}/resume")
async def resume_dependency(caller: Caller, plugin: Plugin) -> Standing:
    """End a pause. A dependency that is down is tried again at once."""
    return await dependencies.resume(caller, plugin)
