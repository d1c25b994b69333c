"""Questions about a whole tenant's memory."""

from dataclasses import dataclass
from typing import Any

from habitus.memory.hierarchy.records import BLUEPRINT, ENTRIES, HOLDERS, PATTERNS
from habitus.memory.kernel.view import Reader


@dataclass(frozen=True, slots=True)
class Promoted:
    role_id: str
    key: str
    value: Any
    actors: int
    executions: int


@dataclass(frozen=True, slots=True)
class Census:
    personal_entries: dict[str, int]  # by role
    promoted: list[Promoted]


def census(reader: Reader) -> Census:
    promoted = []
    for role_id, entry in reader.rows(ENTRIES, group=BLUEPRINT):
        pattern = reader.view(role_id).get(PATTERNS, entry.digest, entry.key)
        if pattern is not None and not pattern.is_toxic:
            promoted.append(
                Promoted(role_id, entry.key, entry.value, pattern.holders, pattern.votes)
            )
    return Census(reader.counts(HOLDERS), promoted)
