"""The nightly jobs for one user: digest, compress and evolve, alone or on the schedule."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import structlog

from habitus.memory.kernel.context import Reader
from habitus.memory.recall import queries
from habitus.memory.recall.compress import plan
from habitus.memory.recall.conversations import pause
from habitus.memory.recall.corpus import Corpus
from habitus.memory.recall.digest import highlights
from habitus.memory.recall.evolve import cycle
from habitus.memory.recall.evolve.curation import as_bullet
from habitus.memory.recall.queries import profile_of
from habitus.memory.recall.records import PROFILES, RECALLS, Memory, Profile
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.nightly import (
    CompressReply,
    DateRange,
    DigestReply,
    DigestRequest,
    EvolveReply,
    EvolveRequest,
    Operations,
)
from habitus.schemas.nightly_settings import NightlySettings
from habitus.schemas.policy import Policy
from habitus.schemas.recall import (
    DayDigested,
    Highlight,
    MemoriesCompressed,
    PlaybookChanged,
    PlaybookEvolved,
    Proposal,
)
from habitus.schemas.times import DAY, HOUR, format_time, parse_time, to_datetime
from habitus.service.nightly import embeddings
from habitus.service.nightly.llm import ModelFailure, brief, consult
from habitus.service.nightly.subprocesses import run_in_subprocess
from habitus.service.nightly.users import User
from habitus.service.nightly.vectors import drop_others, embed_new

_MEMORIES_A_PAGE = 100  # so that rule commands never wait long behind one
_ATTEMPTS = 3
log = structlog.get_logger()
_LONGEST_HIGHLIGHT = 4000


async def digest(user: User, request: DigestRequest, now: int) -> DigestReply:
    zone, profile = ZoneInfo(request.timezone), await user.read(profile_of)
    day = request.date or to_datetime(now).astimezone(zone).date()
    start, end = _midnight(day, zone), _midnight(day + timedelta(days=1), zone)
    chosen = []
    if profile.latest_turn is not None and profile.latest_turn >= start:
        chosen = await run_in_subprocess(highlights, await user.memories(profile.turns), start, end)
    shown = [
        Highlight(role=m.role, text=m.text, createdAt=format_time(m.time).replace(".000Z", "Z"))
        for m in chosen
    ]
    return DigestReply(userId=user.id, date=day.isoformat(), highlights=shown)


def _midnight(day: date, zone: ZoneInfo) -> int:
    return parse_time(datetime.combine(day, time(), zone))


async def compress(user: User, days: float, now: int, *, dry_run: bool = False) -> CompressReply:
    """Each page is applied whole, so a run that is cut short can simply be run again."""
    profile = await user.read(profile_of)
    policy = await user.read(lambda reader, user_id: reader.view(user_id).policy)
    memories = await user.memories(profile.turns)
    compressed = 0
    for page in await run_in_subprocess(_pages, memories, now - round(days * DAY), policy):
        if dry_run:
            compressed += sum(len(merge["places"]) for merge in page)
        else:
            outputs = await user.write(MemoriesCompressed.TYPE, now, merges=page)
            compressed += sum(output.get("compressed", 0) for output in outputs)
    return CompressReply(
        jobId=f"compress_{uuid.uuid4().hex[:16]}",
        compressedCount=compressed,
        retainedCount=len(memories) - compressed,
    )


def _pages(memories: Sequence[Memory], before: int, policy: Policy) -> list[list[Json]]:
    """A merge that no event could hold is left out."""
    pages: list[list[Json]] = []
    room, places, most_bytes = 0, 0, policy.max_event_bytes // 2
    for merge in plan(memories, before, policy.compress_passage_characters):
        size = len(merge.model_dump_json().encode()) + 1
        if size > most_bytes:
            continue
        if size > room or places >= _MEMORIES_A_PAGE:
            pages.append([])
            room, places = most_bytes, 0
        pages[-1].append(merge.model_dump())
        room, places = room - size, places + len(merge.places)
    return pages


@dataclass(frozen=True, slots=True)
class _Start:
    profile: Profile
    material: cycle.Material
    rested: bool


async def evolve(
    user: User,
    request: EvolveRequest,
    settings: NightlySettings,
    now: int,
    proposals: Sequence[Proposal] = (),
) -> EvolveReply:
    """If the playbook changes meanwhile, the core refuses the result and the run starts again."""
    reply = partial(EvolveReply, playbookId=queries.playbook_id(user.access.tenant, user.id))
    for _ in range(_ATTEMPTS):
        start = await user.read(partial(_start, days=request.dateRange or DateRange(), now=now))
        unchanged = partial(reply, operations=Operations(), newVersion=start.profile.version)
        if not (start.rested or request.force):
            return unchanged(status="skipped")
        write = partial(user.write, PlaybookEvolved.TYPE, now, base_version=start.profile.version)
        try:
            result = await _work(user, start, settings, proposals, now)
        except ModelFailure as failure:
            await write(failed=True, evidence={"note": str(failure)})
            return unchanged(status="failed", reason=str(failure))
        try:
            outputs = await write(
                operations=[operation.model_dump(mode="json") for operation in result.operations],
                evidence=result.evidence.model_dump(),
                reflected=result.reflected,
                signals=start.profile.signals,
            )
        except Refusal:
            if (await user.read(queries.profile_of)).version == start.profile.version:
                raise
            continue
        for change in (output for output in outputs if output["type"] == PlaybookChanged.TYPE):
            counts = Operations(**change["operations"])
            return reply(status="completed", operations=counts, newVersion=change["version"])
        return unchanged(status="completed")
    return unchanged(status="failed", reason="the playbook kept changing while the job ran")


def _start(reader: Reader, user_id: str, days: DateRange, now: int) -> _Start:
    profile, view = queries.profile_of(reader, user_id), reader.view(user_id)
    first, last = days.start or date.min, days.end or date.max
    material = cycle.Material(
        playbook=queries.bullets_of(reader, user_id, profile.version),
        recalls=[r for r in view.scan(RECALLS) if first <= to_datetime(r.time).date() <= last],
        quiet_since=now - pause(view.policy),
        budget=view.policy.playbook_tokens,
    )
    rest = view.policy.evolve_rest_hours * HOUR
    return _Start(profile, material, profile.evolved_at is None or now - profile.evolved_at >= rest)


async def _work(
    user: User, start: _Start, settings: NightlySettings, proposals: Sequence[Proposal], now: int
) -> cycle.Evolution:
    memories, material = await user.memories(start.profile.turns), start.material
    proposed = [as_bullet(proposal, "user") for proposal in proposals]
    if settings.openai_api_key is not None:
        opinion = await consult(settings, brief(memories, material))
        proposed += [as_bullet(proposal, "model") for proposal in opinion.proposals]
        material = replace(material, verdicts=opinion.verdicts)
    material = replace(material, proposed=proposed)
    model, vectors = settings.embedding_model, {}
    if model is not None:
        vectors = await user.vectors(await embed_new(user, model, run_in_subprocess, now), memories)
    return await run_in_subprocess(_evolve, memories, vectors, material, model)


def _evolve(
    memories: list[Memory], vectors: dict[int, bytes], material: cycle.Material, model: str | None
) -> cycle.Evolution:
    return cycle.evolve(Corpus(memories, embeddings.load(model), vectors), material)


async def run_jobs(user: User, settings: NightlySettings, night: int, now: int) -> None:
    profile = await user.read(lambda reader, user_id: reader.view(user_id).get(PROFILES))
    if profile is None:  # erased since the night began
        return
    jobs = {name.strip() for name in settings.nightly_jobs.split(",")}
    if "digest" in jobs:
        await _publish_digest(user, settings.nightly_timezone, night, now)
    if "evolve" in jobs and profile.signals != profile.signals_evolved:
        reply = await evolve(user, EvolveRequest(force=True), settings, now)
        if reply.status == "failed":
            log.warning(
                "evolve failed", tenant=user.access.tenant, user_id=user.id, cause=reply.reason
            )
    if "compress" in jobs:
        await compress(user, settings.compress_after_days, now)
    if (model := settings.embedding_model) is not None:
        await drop_others(user, await embed_new(user, model, run_in_subprocess, now), now)


async def _publish_digest(user: User, zone: str, night: int, now: int) -> None:
    """Of the day that has just ended, whether the jobs run before midnight or after it."""
    day = to_datetime(night - 12 * HOUR).astimezone(ZoneInfo(zone)).date()
    reply = await digest(user, DigestRequest(date=day, timezone=zone), now)
    highlights = [{**h.model_dump(), "text": h.text[:_LONGEST_HIGHLIGHT]} for h in reply.highlights]
    if highlights:
        name = f"digest-{format_time(night)}"
        await user.write(DayDigested.TYPE, now, id=name, date=reply.date, highlights=highlights)
