"""Sends a log through the running system, and reports what its store then holds."""

from collections import Counter
from dataclasses import replace

import orjson

from habitus.cli.connection import connected
from habitus.cli.learning.lesson import Lesson, counts, rehearse
from habitus.cli.learning.progress import counting
from habitus.cli.printing import say
from habitus.cli.publishing import note_publishing, publish_and_wait
from habitus.engine.receipts import Outcome
from habitus.memory.roles.queries import Census, census
from habitus.schemas.clock import wall_clock
from habitus.schemas.errors import HabitusError
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.settings import load_settings
from habitus.service.guidance.captions import counted
from habitus.service.importers.learning.report import Report
from habitus.service.session import Session


def publish(lesson: Lesson) -> Report:
    settings = load_settings()
    if settings.database is None:
        settings.address("kafka")
        settings.address("postgres_url")
    # The rehearsal gives the coverage, and refuses a faulty log before any of it is sent.
    report = rehearse(lesson)
    found = connected(lesson.tenant, lambda session: _send(session, lesson), settings)
    harvested, promoted = counts(found)
    return replace(report, harvested=harvested, promoted=promoted)


async def _send(session: Session, lesson: Lesson) -> Census:
    total, repeats = len(lesson.timeline), 0
    refusals: Counter[str] = Counter()
    await note_publishing(session, lesson.tenant, "log-published", f"events={total}")
    say(f"Publishing {counted(total, 'event')}...")
    with counting("Applied", total) as advance:

        def take(outcome: Outcome) -> None:
            nonlocal repeats
            repeats += outcome.repeat
            refusals.update(o["detail"] for o in outcome.outputs if o["type"] == DeadLetter.TYPE)
            advance()

        events = lesson.timeline.events(lesson.tenant, ending_at=wall_clock(), observed=True)
        await publish_and_wait(session.backend.publisher, map(orjson.dumps, events), take)
    if repeats:
        say(f"{counted(repeats, 'event')} had been imported before, and changed nothing.")
        if lesson.timeline.workflow:
            say("Their cases stay in the workflow that they were first imported into.")
    if refusals:
        raise HabitusError(
            f"the worker refused {counted(refusals.total(), 'event')}, which are now dead letters: "
            f"{refusals.most_common(1)[0][0]}"
        )
    if lesson.log.attributes and not repeats:
        if workflow := lesson.timeline.workflow:
            whose = f"the agent_id {workflow}"
        elif lesson.log.workflows:
            whose = "a trace's workflow as their agent_id"
        else:
            whose = "no agent_id (see --workflow)"
        say(f"From the next tick on, checkouts with {whose} get the conditions.")
    return await session.read(census)
