"""What is probably wrong with a procedure that is valid. Warnings never stop a save."""

from collections.abc import Iterator

from habitus.memory.procedures.records import StoredProcedure
from habitus.memory.procedures.triggers import matches, rank
from habitus.schemas.envelope import Json

_SMALL_TALK = (
    "",
    "Hello, how are you today?",
    "Thanks, that is all for now.",
    "What can you do?",
    "I am not sure about that, let me think and come back to it.",
)
# One tool call serves each of these, so no chain of calls should start on it.
_SINGLE_REQUESTS = (
    "Create a task",
    "Create a project",
    "Show my tasks",
    "Send a message",
    "Add a note",
)
_MOST_OF_A_KIND = 10


def review(procedure: StoredProcedure, others: list[StoredProcedure]) -> list[Json]:
    checks = {
        "example_missed": _missed_examples(procedure),
        "too_broad": _too_broad(procedure),
        "takes_example": (m for other in others for m in _taken(procedure, other)),
        "loses_example": (m for other in others for m in _taken(other, procedure)),
        "unknown_procedure": _unknown_callees(procedure, others),
    }
    return [
        {"kind": kind, "message": message}
        for kind, messages in checks.items()
        for _, message in zip(range(_MOST_OF_A_KIND), messages, strict=False)
    ]


def _missed_examples(procedure: StoredProcedure) -> Iterator[str]:
    for example in procedure.examples:
        if not matches(procedure, example):
            yield f"the trigger does not match the example {example!r}"


def _too_broad(procedure: StoredProcedure) -> Iterator[str]:
    chains = len(procedure.plan.steps) > 1
    for text in (*_SMALL_TALK, *(_SINGLE_REQUESTS if chains else ())):
        if matches(procedure, text) and text not in procedure.examples:
            yield f"the trigger also matches {repr(text) if text else 'an empty utterance'}"
            return


def _taken(taker: StoredProcedure, owner: StoredProcedure) -> Iterator[str]:
    if rank(taker) < rank(owner):
        for example in owner.examples:
            if matches(taker, example):
                yield f"{taker.name!r} wins {example!r}, an example of {owner.name!r}"


def _unknown_callees(procedure: StoredProcedure, others: list[StoredProcedure]) -> Iterator[str]:
    known = {other.name for other in others}
    for name in procedure.plan.callees:
        if name not in known:
            yield f"it calls {name!r}, which is not saved yet"
