"""The nightly jobs, run for one user at once."""

from functools import cache
from typing import Annotated

from fastapi import Depends

from habitus.api.http import Caller, UserId, id_router
from habitus.schemas.clock import wall_clock
from habitus.schemas.nightly import (
    CompressReply,
    CompressRequest,
    DigestReply,
    DigestRequest,
    EvolveReply,
    EvolveRequest,
)
from habitus.schemas.nightly_settings import NightlySettings
from habitus.schemas.settings import from_environment
from habitus.service.nightly.jobs import compress, digest, evolve
from habitus.service.nightly.users import User

router = id_router("nightly")


@cache
def nightly_settings() -> NightlySettings:
    return from_environment(NightlySettings)


async def _user(caller: Caller, user_id: UserId) -> User:
    return User.named(caller, user_id)


NamedUser = Annotated[User, Depends(_user)]


@router.post("/nightly/digest/{user_id}")
async def digest_day(user: NamedUser, body: DigestRequest | None = None) -> DigestReply:
    """The most telling turns of a day, in order of time."""
    return await digest(user, body or DigestRequest(), wall_clock())


@router.post("/nightly/compress/{user_id}")
async def compress_memories(user: NamedUser, body: CompressRequest | None = None) -> CompressReply:
    """Merge and condense old memories. The two counts add up to the memories that there were."""
    body = body or CompressRequest()
    days = body.olderThanDays
    days = nightly_settings().compress_after_days if days is None else days
    return await compress(user, days, wall_clock(), dry_run=body.dryRun)


@router.post("/nightly/evolve-playbook/{user_id}", response_model_exclude_none=True)
async def evolve_playbook(user: NamedUser, body: EvolveRequest | None = None) -> EvolveReply:
    """Learn from the recall log. With no operations, `newVersion` is the version that stands."""
    return await evolve(user, body or EvolveRequest(), nightly_settings(), wall_clock())
