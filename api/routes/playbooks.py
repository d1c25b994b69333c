"""A user's playbook, its history, and changes by hand."""

from functools import partial
from typing import Annotated

from fastapi import Path, Query
from pydantic import Field

from habitus.api.http import USER, Paging, id_router
from habitus.api.routes.nightly import NamedUser, nightly_settings
from habitus.memory.recall import queries
from habitus.schemas.clock import wall_clock
from habitus.schemas.envelope import Json, Model, Name
from habitus.schemas.nightly import EvolveReply, EvolveRequest
from habitus.schemas.recall import BulletDeleted, Count, PlaybookRolledBack, Proposal
from habitus.service.nightly.jobs import evolve

router = id_router("playbooks")

_PLAYBOOK = f"{USER}/playbook"


class Rollback(Model):
    version: Count


class Proposals(Model):
    proposals: Annotated[list[Proposal], Field(min_length=1, max_length=1000)]


@router.get(_PLAYBOOK)
async def get_playbook(user: NamedUser, version: Count | None = None) -> Json:
    """The current playbook, or an earlier version. Version 0 is the empty one."""
    return await user.read(partial(queries.playbook, version=version))


@router.get(f"{_PLAYBOOK}/versions")
async def list_playbook_versions(user: NamedUser, paging: Paging) -> Json:
    """Newest first, each with its scores on held-out feedback; and how evolve last ended."""
    return await user.read(partial(queries.history, limit=paging.limit, offset=paging.offset))


@router.get(f"{_PLAYBOOK}/diff")
async def diff_playbook(
    user: NamedUser,
    old: Annotated[Count | None, Query(alias="from")] = None,
    new: Annotated[Count | None, Query(alias="to")] = None,
) -> Json:
    """What changed between two versions. By default, what the latest changed."""
    return await user.read(partial(queries.diff, old=old, new=new))


@router.post(f"{_PLAYBOOK}/rollback")
async def roll_back_playbook(user: NamedUser, body: Rollback) -> Json:
    """Make a new version with the bullets of an earlier one. The answer is the playbook."""
    await user.write(PlaybookRolledBack.TYPE, wall_clock(), version=body.version)
    return await user.read(queries.playbook)


@router.post(f"{_PLAYBOOK}/proposals", response_model_exclude_none=True)
async def propose_bullets(user: NamedUser, body: Proposals) -> EvolveReply:
    """Evolve now, with these among the candidates. They pass the same checks as any other."""
    request = EvolveRequest(force=True)
    return await evolve(user, request, nightly_settings(), wall_clock(), body.proposals)


@router.delete(f"{_PLAYBOOK}/bullets/{{bullet_id}}", status_code=204)
async def delete_bullet(user: NamedUser, bullet_id: Annotated[Name, Path()]) -> None:
    """Make a new version without this bullet."""
    await user.write(BulletDeleted.TYPE, wall_clock(), bullet_id=bullet_id)
