"""Reading a user's conversations and playbook."""

from habitus.memory.kernel.context import Reader
from habitus.memory.recall.records import (
    LAST_RUN,
    MEMORIES,
    PROFILES,
    VERSIONS,
    Memory,
    Profile,
    ordinal,
)
from habitus.memory.recall.versions import bullets_at, difference, tokens
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive
from habitus.schemas.recall import Bullet
from habitus.schemas.times import format_time

_WORDS = {
    "retrieval_strategies": "strategy",
    "context_engineering_rules": "rule",
    "common_mistakes": "mistake",
}


def profile_of(reader: Reader, user_id: str) -> Profile:
    profile = reader.view(user_id).get(PROFILES)
    if profile is None:
        raise Refusal("not_found", f"the user {user_id!r} has no conversations")
    return profile


def memories_between(reader: Reader, user_id: str, start: int, end: int) -> list[Memory]:
    places = ((ordinal(place), "") for place in range(start, end))
    return reader.view(user_id).get_many(MEMORIES, places)


def playbook_id(tenant: str, user_id: str) -> str:
    return f"playbook_{derive(tenant, user_id)[:16]}"


def bullets_of(reader: Reader, user_id: str, version: int) -> list[Bullet]:
    latest = profile_of(reader, user_id).version
    bullets = bullets_at(reader.view(user_id), version) if 0 <= version <= latest else None
    if bullets is None:
        raise Refusal("not_found", f"there is no version {version}; the latest is {latest}")
    return bullets


def playbook(reader: Reader, user_id: str, version: int | None = None) -> Json:
    profile, view = profile_of(reader, user_id), reader.view(user_id)
    version = profile.version if version is None else version
    bullets, stored = bullets_of(reader, user_id, version), view.get(VERSIONS, ordinal(version))
    return {
        "playbookId": playbook_id(view.tenant, user_id),
        "userId": user_id,
        "sections": {
            section: [shown(bullet) for bullet in bullets if bullet.section == section]
            for section in _WORDS
        },
        "metadata": {
            "lastUpdated": format_time(stored.time if stored else profile.since),
            "version": version,
        },
    }


def shown(bullet: Bullet) -> Json:
    entry: Json = {
        "bulletId": bullet.id,
        "condition": bullet.condition,
        _WORDS[bullet.section]: bullet.words,
    }
    if bullet.section == "common_mistakes":
        entry["correction"] = bullet.correction or bullet.words
    rest = bullet.model_dump(
        mode="json", include={"helpful", "harmful", "when", "effect", "origin"}
    )
    return {**entry, **rest, "advice": bullet.effect is None}


def history(reader: Reader, user_id: str, limit: int, offset: int) -> Json:
    """The versions that are kept, the latest first, and how the last run of evolve ended."""
    latest, view = profile_of(reader, user_id).version - offset, reader.view(user_id)
    numbers = range(latest, max(0, latest - limit), -1)
    versions = [
        {
            "version": version.number,
            "time": format_time(version.time),
            "change": version.change,
            "bullets": len(version.bullets),
            "tokens": tokens(map(Bullet.model_validate, version.bullets)),
            "evidence": version.evidence,
        }
        for version in view.get_many(VERSIONS, ((ordinal(number), "") for number in numbers))
    ]
    run = view.get(LAST_RUN)
    last_run = run and {"time": format_time(run.time), "status": run.status, **run.evidence}
    more = latest > limit and view.get(VERSIONS, ordinal(latest - limit)) is not None
    return {
        "items": versions,
        "next_offset": offset + limit if more else None,
        "last_run": last_run,
    }


def diff(reader: Reader, user_id: str, old: int | None, new: int | None) -> Json:
    """By default, what the latest version changed."""
    new = profile_of(reader, user_id).version if new is None else new
    old = max(0, new - 1) if old is None else old
    after, before = bullets_of(reader, user_id, new), bullets_of(reader, user_id, old)
    was = {bullet.id: shown(bullet) for bullet in before}
    changes = [
        {
            "op": change.op,
            "bulletId": change.bullet.id,
            "before": was.get(change.bullet.id),
            "after": None if change.op == "REMOVE" else shown(change.bullet),
        }
        for change in difference(before, after)
    ]
    return {"from": old, "to": new, "changes": changes}
