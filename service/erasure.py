"""Erasing a user from the state and the tables beside it, and hiding what the log still holds."""

import asyncio
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import orjson

from habitus.memory.erasure.tombstones import erased_at
from habitus.schemas.envelope import Json, Model
from habitus.schemas.erasure import UserErased
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.parsing import clean_text
from habitus.schemas.settings import Settings
from habitus.schemas.times import parse_time
from habitus.service.session import Session
from habitus.storage.postgres.erasures import erasure_counts, forget_beside, named_beside
from habitus.storage.postgres.state import Store

# A refused event need not be JSON, so its names are picked out of its text.
_NAMED = re.compile(r'"(?:user_id|actor_id|owner|person)"\s*:\s*("(?>(?:[^"\\]|\\.)*)"|\d+)', re.I)
_PAUSE_SECONDS = 30
_NAMES_AT_ONCE = 500


class Erased(Model):
    """`stopped_steps` were waiting for an answer or a slot, and were told to stop."""

    erased_at: str
    stopped_steps: int


async def erase(session: Session, user_id: str) -> Erased:
    """Returns once every lane has forgotten the user. For an unknown user it is just the same."""
    user_id = clean_text(user_id)
    outputs = await session.write({"type": UserErased.TYPE, "user_id": user_id})
    await forget_beside(session.gateway.store.database, session.tenant, user_id)
    stopped = sum(output["type"] == RuleCommand.TYPE for output in outputs)
    return Erased(erased_at=outputs[0]["time"], stopped_steps=stopped)


@dataclass(frozen=True, slots=True)
class Erasures:
    """Those of some people who have been erased, and when."""

    at: dict[str, int]

    @classmethod
    async def among(cls, session: Session, people: Collection[str]) -> "Erasures":
        return cls(await session.read(lambda reader: erased_at(reader, people)) if people else {})

    def hide(self, people: Iterable[str], *times: int) -> bool:
        """Whether a record about these people predates an erasure, by any of its times."""
        return any(name in self.at and min(times) <= self.at[name] for name in people)


async def is_erased(store: Store, command: Json, published_at: int) -> bool:
    """The `stop` that an erasure gave to a waiting step bears its very time, and may be shown."""
    user_id = command["user_id"]
    erasures = Erasures(await store.read(command["tenant"], lambda r: erased_at(r, [user_id])))
    return erasures.hide([user_id], min(published_at, parse_time(command["time"])) + 1)


def people_in_output(output: Json) -> set[str]:
    """Whom a command or a dead letter is about."""
    row = output.get("source", {}).get("row") or ()
    found = {output.get("user_id"), *row[2:3]}
    for written in set(_NAMED.findall(output.get("original", ""))):
        with suppress(orjson.JSONDecodeError):
            found.add(clean_text(orjson.loads(written)) if written[0] == '"' else written)
    return {name for name in found if name}


async def tidy(store: Store, tenant: str) -> None:
    """A user whose rows are all newer than their erasure has started afresh, and is left alone."""
    since = await named_beside(store.database, tenant)
    names = list(since)
    for first in range(0, len(names), _NAMES_AT_ONCE):
        page = partial(erased_at, people=names[first : first + _NAMES_AT_ONCE])
        for name, at in (await store.read(tenant, page)).items():
            if since[name] <= at:
                await forget_beside(store.database, tenant, name)


async def run(settings: Settings) -> None:
    """The task beside the stream."""
    store, done = Store(settings), dict[str, int]()
    try:
        while True:
            for tenant, count in (await erasure_counts(store.database)).items():
                if done.get(tenant) != count:
                    await tidy(store, tenant)
                    done[tenant] = count
            await asyncio.sleep(_PAUSE_SECONDS)
    finally:
        await store.close()
