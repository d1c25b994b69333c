"""Plays a log through the core, in this process, and reports on it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice

import orjson
import re2

from habitus.cli.learning.progress import tracked
from habitus.cli.printing import say
from habitus.engine.simulator import Simulator
from habitus.memory.roles.queries import Census, census
from habitus.schemas.errors import HabitusError
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.settings import Settings, from_environment
from habitus.schemas.times import parse_time
from habitus.service.guidance.captions import counted
from habitus.service.importers.learning.coverage import Promotions, measure
from habitus.service.importers.learning.guidance import guidance_of
from habitus.service.importers.learning.report import Pattern, Report
from habitus.service.importers.learning.timeline import Timeline
from habitus.service.importers.logs.model import Log, Options
from habitus.service.importers.logs.reading import read_log, require_steps
from habitus.service.importers.sparing.spared import estimate

_PATH = "path:"


@dataclass(frozen=True)
class Lesson:
    log: Log
    timeline: Timeline
    tenant: str


def prepare(
    paths: list[str], options: Options, failed: str | None, tenant: str, workflow: str | None
) -> Lesson:
    """Reads the log, and says on standard error what was left out or assumed."""
    is_failure = None if failed is None else _matcher(failed)
    log = read_log(paths, options, lambda rows: tracked(rows, "Reading"))
    require_steps(log, paths)
    for reason, number in log.skipped.most_common():
        say(f"Skipped {counted(number, 'event')} {reason}.")
    for note, number in log.notes.most_common():
        say(f"Note: {note}: {number:,}")
    for warning in log.warnings:
        say(f"Note: {warning}")
    if is_failure and not any(map(is_failure, log.step_names())):
        say("Note: no step matches --failed")
    return Lesson(log, Timeline(log, is_failure, workflow), tenant)


def rehearse(lesson: Lesson) -> Report:
    """What the log teaches an empty memory."""
    simulator = Simulator(from_environment(Settings))
    say(f"Learning from {counted(len(lesson.log.cases), 'case')}...")
    promotions: Promotions = defaultdict(dict)
    played = partial(lesson.timeline.events, lesson.tenant, observed=True, as_one_workflow=True)
    events = tracked(played(), "Learning", len(lesson.timeline))
    for outputs in simulator.play(enumerate(map(orjson.dumps, events), 1)):
        for output in outputs:
            if output["type"] == DeadLetter.TYPE:
                refused = next(islice(played(), output["source"]["line"] - 1, None))
                case = refused["uow_id"].rsplit("@", 1)[0]
                raise HabitusError(f"the case {case!r} cannot be learned: {output['detail']}")
            if output.get("change") == "promoted" and output["key"].startswith(_PATH):
                steps = tuple(output["value"]["steps"])
                promotions[output["role_id"]].setdefault(steps, parse_time(output["time"]))
    coverage, role_coverage = measure(lesson.timeline.cases.values(), dict(promotions))
    harvested, promoted = counts(simulator.read(lesson.tenant, census))
    say("Scoring the predictions...")
    log, timeline = lesson.log, lesson.timeline
    workflow = simulator.read(lesson.tenant, lambda reader: reader.view(timeline.workflow or ""))
    return Report(
        cases=len(log.cases),
        events=log.events,
        skipped=log.skipped.total(),
        harvested=harvested,
        promoted=promoted,
        coverage=coverage,
        role_coverage=role_coverage,
        policy=simulator.policy,
        guidance=guidance_of(log, timeline, workflow),
        spared=estimate(log, timeline, simulator.policy),
        is_anonymous=log.is_anonymous(),
    )


def counts(found: Census) -> tuple[int, list[Pattern]]:
    promoted = [
        Pattern(entry.role_id, tuple(entry.value["steps"]), entry.actors, entry.executions)
        for entry in found.promoted
        if entry.key.startswith(_PATH)
    ]
    return sum(found.personal_entries.values()), promoted


def _matcher(expression: str) -> Callable[[str], object]:
    options = re2.Options()
    options.log_errors = False
    try:
        search: Callable[[str], object] = re2.compile(expression, options).search
    except re2.error as error:
        problem = error.args[0].decode(errors="replace")
        raise HabitusError(f"--failed is not a regular expression: {problem}") from None
    return search
