"""Saves a user's procedures, starts one when the user asks for it, and takes it step by step.

It also keeps the trails of step names in which new procedures are discovered, and on a role lane
the catalogue that a tenant's users share.
"""

from collections.abc import Sequence

from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.prefetch import ReadSet, before
from habitus.memory.procedures import catalogue, dialogue, runs, saving, shortcuts, trails
from habitus.memory.procedures.catalogue import BALLOTS, LISTINGS
from habitus.memory.procedures.records import PROCEDURES, RUNS, SHORTCUTS, USAGE
from habitus.memory.procedures.trails import PAGES
from habitus.memory.rules.signals import (
    CompletionAnswered,
    CompletionObserved,
    FailureAnswered,
    FailureObserved,
    StartAnswered,
    StartObserved,
)
from habitus.memory.rules.waiters import StepReleased
from habitus.memory.uows import UOWS, UowEnded, UowForgotten
from habitus.schemas.procedures import (
    ProcedureChanged,
    ProcedureDeleted,
    ProcedurePublished,
    ProcedureSaved,
    ProcedureVoted,
    ProcedureWithdrawn,
    RunStep,
    ShortcutDeleted,
    Utterance,
)
from habitus.schemas.steps import UowCompleted


def _prefetch_trails(reads: ReadSet, events: Sequence[UowCompleted]) -> None:
    for event in events:
        reads.row(PAGES, event.tenant, event.user_id)


AGENT = Agent(
    name="run_procedures",
    doc=__doc__,
    sides=("user", "role"),
    consumes=(
        on(ProcedureSaved, saving.save),
        on(ProcedureDeleted, saving.delete),
        on(ShortcutDeleted, shortcuts.delete),
        on(Utterance, dialogue.handle_utterance),
        # Trails leave out a run's own calls, so they must look before its last result ends it.
        on(StartAnswered, trails.note_start),
        on(CompletionAnswered, trails.note_result),
        on(FailureAnswered, trails.note_result),
        on(StartObserved, trails.note_start),
        on(CompletionObserved, trails.note_result),
        on(FailureObserved, trails.note_result),
        on(UowEnded, trails.store),
        when_due(PAGES, trails.forget_page),
        on(StartAnswered, runs.follow_answer),
        on(CompletionAnswered, runs.follow_answer),
        on(FailureAnswered, runs.follow_answer),
        on(StepReleased, runs.follow_release),
        on(UowEnded, runs.end_with_uow),
        on(UowForgotten, runs.forget_with_uow),
        when_due(RUNS, runs.expire),
        on(ProcedurePublished, catalogue.publish),
        on(ProcedureWithdrawn, catalogue.withdraw),
        on(ProcedureVoted, catalogue.vote),
    ),
    writes=(BALLOTS, LISTINGS, PAGES, PROCEDURES, RUNS, SHORTCUTS, UOWS, USAGE),
    emits=(ProcedureChanged, RunStep),
    prefetch=(before(UowCompleted, _prefetch_trails),),
)
