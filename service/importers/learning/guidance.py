"""What a log's workflow would tell a newcomer: its map, its conditions and their accuracy."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from habitus.memory.guidance import conditions
from habitus.memory.guidance.accuracy import Accuracy, accuracy
from habitus.memory.guidance.examples import Course, Example, usable
from habitus.memory.guidance.process_map import ProcessMap, process_map
from habitus.memory.guidance.records import EXAMPLE_PAGES
from habitus.memory.guidance.runs import RunsIndex
from habitus.memory.guidance.wording import show_condition
from habitus.memory.kernel.context import View
from habitus.memory.uows import PathStep
from habitus.schemas.envelope import Json
from habitus.service.guidance.captions import counted
from habitus.service.importers.learning.timeline import Case, Timeline, milliseconds
from habitus.service.importers.logs.model import Log

MOST_SCORED = 10_000
_MOST_NAMED, _FEW_CASES = 12, 30


@dataclass(frozen=True)
class Guidance:
    """The `conditions` are of the `remembered` cases, begun by so many `users`. The map has all."""

    workflow: str | None
    attributes: list[str]
    left_out: dict[str, str]
    process_map: ProcessMap
    uncounted: int
    remembered: int
    users: int
    conditions: list[Json]
    accuracy: Accuracy

    def as_json(self) -> Json:
        return asdict(self)

    def notes(self, is_anonymous: bool = False) -> Iterator[str]:
        """What the figures rest on."""
        reasons: dict[str, list[str]] = defaultdict(list)
        for name, reason in self.left_out.items():
            reasons[reason].append(name)
        yield f"Attributes used: {', '.join(self.attributes) or 'none'}."
        yield from (f"Left out as {reason}: {_some(names)}." for reason, names in reasons.items())
        if self.uncounted:
            yield f"With no step or no end, and so no run: {counted(self.uncounted, 'case')}."
        if 0 < self.process_map.runs < _FEW_CASES:
            yield "The log is so small that the accuracy says little."
        if self.remembered < self.process_map.runs:
            yield (
                f"The log is larger than a workflow's window: the conditions are those of its "
                f"latest {counted(self.remembered, 'case')}, and each prediction draws on one "
                f"window. The map counts all {self.process_map.runs:,}."
            )
        if self.attributes and self.users < conditions.LEAST_USERS <= self.remembered:
            yield (
                f"{'No actor is known' if is_anonymous else 'One actor began all cases'}, so "
                "conditions name thresholds only: a value is named once it is shared by the cases "
                "of two."
            )
        if self.process_map.runs and not self.process_map.failed:
            yield "No case failed. --failed REGEX names the steps that mean failure."

    def why_no_conditions(self) -> str:
        if not self.attributes:
            return "No conditions: they are found in attributes, which --attribute can name."
        if self.remembered < _FEW_CASES:
            return f"No conditions: the log has only {counted(self.remembered, 'ended case')}."
        return "No conditions: no attribute told how both the earlier and the later cases went."


def guidance_of(log: Log, timeline: Timeline, workflow: View) -> Guidance:
    """`workflow` is its state once the timeline has been played.

    No tick has had it look for conditions, since a tick would age all else by the log's years.
    """
    runs, examples = workflow.index(EXAMPLE_PAGES, RunsIndex).read(), examples_of(timeline)
    return Guidance(
        workflow=timeline.workflow,
        attributes=list(log.attributes),
        left_out=dict(sorted(log.left_out.items())),
        process_map=process_map(examples),
        uncounted=len(log.cases) - len(examples),
        remembered=runs.kept().bit_count(),
        users=sum(1 for _ in runs.users.slices().groups(runs.kept())),
        conditions=[show_condition(one) for one in conditions.find(runs)],
        accuracy=accuracy(examples, workflow.policy.guidance_window, MOST_SCORED),
    )


def examples_of(timeline: Timeline) -> list[Example]:
    """Of all cases that have ended, in the order in which they began. The core keeps a window."""
    begun = [case for case in timeline.cases.values() if case.steps]
    return [
        Example(case.id, milliseconds(case.end), case.user, case.status, _course(case))
        for case in sorted(begun, key=lambda case: case.steps[0].time)
        if case.status
    ]


def _course(case: Case) -> Course:
    """A retry is no step of its own, but has the last word on whether its step failed."""
    steps: list[PathStep] = []
    for step in case.steps:
        if step.attempt == 1:
            steps.append(PathStep(step.role, step.actor, step.name))
        for event in step.later_events:
            if event.type != "step-started":
                steps[-1].failed = event.type == "step-failed"
    return Course(steps, {}, usable(case.attributes))


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + more
