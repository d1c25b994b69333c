"""Which of a user's procedures an utterance starts."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from habitus.memory.kernel.view import View
from habitus.memory.procedures.records import PROCEDURES, StoredProcedure
from habitus.memory.rules.triggers.errors import compile_regex


@lru_cache(maxsize=4000)
def trigger_of(pattern: str) -> Any:
    return compile_regex(pattern)


def matches(procedure: StoredProcedure, text: str) -> bool:
    return trigger_of(procedure.trigger).search(text.encode()) is not None


def named_groups(procedure: StoredProcedure, text: str) -> dict[str, str]:
    # As bytes, since a pattern may split a character with \C.
    found = trigger_of(procedure.trigger).search(text.encode())
    groups = {
        name: (value or b"").decode(errors="replace").strip()
        for name, value in found.groupdict().items()
    }
    return {name: value for name, value in groups.items() if value}


def rank(procedure: StoredProcedure) -> tuple[float, int, int, str]:
    """The lowest wins."""
    return -procedure.priority, -len(procedure.trigger), -len(procedure.plan.steps), procedure.name


def winner(procedures: Iterable[StoredProcedure], text: str) -> StoredProcedure | None:
    return next((p for p in sorted(procedures, key=rank) if matches(p, text)), None)


def find(view: View, text: str) -> StoredProcedure | None:
    return winner(view.scan(PROCEDURES), text)
