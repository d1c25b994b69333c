"""Evolving a user's playbook: read, ask the model if there is one, work aside, write one event."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

from habitus.jobs import embeddings
from habitus.jobs.access import User
from habitus.jobs.aside import aside
from habitus.jobs.briefing import brief
from habitus.jobs.model import ModelFailure, consult
from habitus.memory.kernel.view import Reader
from habitus.memory.playbooks import queries
from habitus.memory.playbooks.conversations import pause
from habitus.memory.playbooks.evolve import cycle
from habitus.memory.playbooks.evolve.advice import as_bullet
from habitus.memory.playbooks.recall.corpus import Corpus
from habitus.memory.playbooks.records import RECALLS, Memory, Profile
from habitus.schemas.conversations import PlaybookChanged, PlaybookEvolved
from habitus.schemas.errors import Refusal
from habitus.schemas.nightly import DateRange, EvolveReply, EvolveRequest, Operations
from habitus.schemas.nightly_settings import NightlySettings
from habitus.schemas.playbook_bullets import Proposal
from habitus.schemas.times import HOUR, to_datetime

_ATTEMPTS = 3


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
            result = await _work(user, start, settings, proposals)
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
    user: User, start: _Start, settings: NightlySettings, proposals: Sequence[Proposal]
) -> cycle.Evolution:
    memories, material = await user.memories(start.profile.turns), start.material
    proposed = [as_bullet(proposal, "user") for proposal in proposals]
    if settings.openai_api_key is not None:
        opinion = await consult(settings, brief(memories, material))
        proposed += [as_bullet(proposal, "model") for proposal in opinion.proposals]
        material = replace(material, verdicts=opinion.verdicts)
    material = replace(material, proposed=proposed)
    return await aside(_evolve, memories, material, settings.embedding_model)


def _evolve(memories: list[Memory], material: cycle.Material, model: str | None) -> cycle.Evolution:
    return cycle.evolve(Corpus(memories, embeddings.load(model)), material)
