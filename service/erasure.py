"""Erasing a user from the state and the tables beside it, and hiding what the log still holds."""

import asyncio
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson

from habitus.memory.erasure.tombstones import HORIZON, erased_at
from habitus.schemas.envelope import Json, Model
from habitus.schemas.erasure import UserErased
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.parsing import clean_text
from habitus.schemas.times import parse_time
from habitus.service.access import audit
from habitus.service.backend import Backend, Database, Store
from habitus.service.parked import parked
from habitus.service.session import Session

# A refused event need not be JSON, so its names are picked out of its text.
_NAME = r'"(?>(?:[^"\\]|\\.)*)"|\d+'
_NAMED = re.compile(rf'"(?:user_id|actor_id|owner|person|decided_by)"\s*:\s*({_NAME})', re.I)
_LISTED = re.compile(rf'"(?:approvers|escalate_to|decided_by)"\s*:\s*\[((?:{_NAME}|[\s,])*+)')
_NAMING = ("user_id", "actor_id", "context_id", "owner", "person", "decided_by")
_LISTS = ("approvers", "escalate_to", "decided_by")  # of people, in what belongs to another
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
    await forget_in_tables(session.backend.store.database, session.tenant, user_id)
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

    def strike(self, command: Json, *times: int) -> Json:
        """The command is another's, so it stays, without the approvers who were erased since."""
        gone = [name for name in deciders_in(command) if self.hide([name], *times)]
        return command | {"params": struck(command["params"], gone)} if gone else command


async def as_it_stands(store: Store, command: Json, published_at: int) -> Json | None:
    """None if its user has been erased since. Erased approvers are struck from it.

    The `stop` that an erasure gave to a waiting step bears its very time, and may be shown.
    """
    user_id, time = command["user_id"], min(published_at, parse_time(command["time"]))
    people = [user_id, *deciders_in(command)]
    erasures = Erasures(await store.read(command["tenant"], lambda r: erased_at(r, people)))
    return None if erasures.hide([user_id], time + 1) else erasures.strike(command, time)


def deciders_in(command: Json) -> list[str]:
    people = command.get("params", {}).get("decided_by")
    return [name for name in people if isinstance(name, str)] if isinstance(people, list) else []


def struck(content: Any, people: Collection[str]) -> Any:
    """Without these people in its lists of approvers, at any depth."""
    if isinstance(content, list):
        return [struck(item, people) for item in content]
    if not isinstance(content, dict):
        return content
    return {
        name: [item for item in value if not (isinstance(item, str) and item in people)]
        if name in _LISTS and isinstance(value, list)
        else struck(value, people)
        for name, value in content.items()
    }


def people_named(content: object) -> set[str]:
    """Whom an output or a message names, at any depth."""
    found: set[str] = set()
    waiting = [content]
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            found.update(n for field in _NAMING if isinstance(n := value.get(field), str))
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value
    return found


def people_in_output(output: Json) -> set[str]:
    """Whom a command or a dead letter is about."""
    row, original = output.get("source", {}).get("row") or (), output.get("original", "")
    listed = (name for names in _LISTED.findall(original) for name in re.findall(_NAME, names))
    found = {output.get("user_id"), *row[2:3], *people_in_text(original), *_read(listed)}
    return {name for name in found if name}


def people_in_text(text: str) -> set[str]:
    """Whom an event is by or about. That is not the approvers of a guard that it saves."""
    return _read(_NAMED.findall(text))


def _read(names: Iterable[str]) -> set[str]:
    found = set()
    for written in set(names):
        with suppress(orjson.JSONDecodeError):
            found.add(clean_text(orjson.loads(written)) if written[0] == '"' else written)
    return found


async def erasure_counts(database: Database) -> dict[str, int]:
    """For each tenant that has erased anyone, a number that changes whenever it does again."""
    counts: dict[str, int] = {}
    for tenant, _, _, body in await database.query("of_every_tenant", HORIZON.kind):
        counts[tenant] = counts.get(tenant, 0) + HORIZON.decode(body).count
    return counts


async def named_in_tables(database: Database, tenant: str) -> dict[str, int]:
    """Whom the tables beside `state` name, each with the time of the oldest such row."""
    since: dict[str, int] = dict(await database.query("named_in_tables", tenant))
    for name, made_at in await database.query("named_in_deliveries", tenant):
        since[name] = min(made_at, since.get(name, made_at))
    async for output in parked(database, tenant):
        for name in people_named(output.content):
            since[name] = min(output.time, since.get(name, output.time))
    return since


async def forget_in_tables(database: Database, tenant: str, user_id: str) -> None:
    await database.query("leave_queue", tenant, user_id)
    await database.query("forget_deliveries", tenant, user_id)
    await database.query("end_empty_lines")
    theirs = [
        one.id async for one in parked(database, tenant) if user_id in people_named(one.content)
    ]
    await database.query("unpark", theirs)
    await audit.forget_user(database, tenant, user_id)


async def tidy(store: Store, tenant: str) -> None:
    """A user whose rows are all newer than their erasure has started afresh, and is left alone."""
    since = await named_in_tables(store.database, tenant)
    names = list(since)
    for first in range(0, len(names), _NAMES_AT_ONCE):
        page = partial(erased_at, people=names[first : first + _NAMES_AT_ONCE])
        for name, at in (await store.read(tenant, page)).items():
            if since[name] <= at:
                await forget_in_tables(store.database, tenant, name)


async def run(backend: Backend) -> None:
    """The background task."""
    store, done = backend.store, dict[str, int]()
    while True:
        for tenant, count in (await erasure_counts(store.database)).items():
            if done.get(tenant) != count:
                await tidy(store, tenant)
                done[tenant] = count
        await asyncio.sleep(_PAUSE_SECONDS)
