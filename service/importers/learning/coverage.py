"""How much work the blueprint could already have guided at the moment that it was begun.

Only the past counts: a path covers work that was begun after the path was promoted.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from habitus.service.importers.learning.timeline import Case, milliseconds

NEWCOMER_CASES = 5

Path = tuple[str, ...]
Promotions = dict[str, dict[Path, int]]
"""For each role, when each of its paths was promoted, in milliseconds."""


@dataclass
class Share:
    covered: int = 0
    of: int = 0

    def count(self, covered: bool) -> None:
        self.covered += covered
        self.of += 1

    @property
    def percent(self) -> int:
        return round(100 * self.covered / self.of) if self.of else 0


@dataclass
class Coverage:
    """`paths` counts every path walked; the shares, those begun once the role had a blueprint."""

    paths: int = 0
    later: Share = field(default_factory=Share)
    newcomers: Share = field(default_factory=Share)

    @property
    def overall(self) -> Share:
        return Share(self.later.covered, self.paths)


class _Work(NamedTuple):
    """What one actor did in one role in one case."""

    begun: int
    case: str
    role: str
    actor: str
    path: Path
    completed: bool


def measure(cases: Iterable[Case], promotions: Promotions) -> tuple[Coverage, dict[str, Coverage]]:
    """The coverage of the whole log, and of each role."""
    total = Coverage()
    roles: dict[str, Coverage] = defaultdict(Coverage)
    first_promotion = {role: min(times.values()) for role, times in promotions.items()}
    experience: Counter[tuple[str, str]] = Counter()
    for work in sorted(work for case in cases for work in _work_in(case)):
        experience[work.role, work.actor] += 1
        if len(work.path) < 2 or not work.completed:
            continue
        for coverage in (total, roles[work.role]):
            coverage.paths += 1
            if first_promotion.get(work.role, work.begun) < work.begun:
                covered = promotions[work.role].get(work.path, work.begun) < work.begun
                coverage.later.count(covered)
                if experience[work.role, work.actor] <= NEWCOMER_CASES:
                    coverage.newcomers.count(covered)
    return total, dict(roles)


def _work_in(case: Case) -> Iterator[_Work]:
    walks: dict[tuple[str, str], tuple[int, list[str]]] = {}
    for step in case.steps:
        if step.attempt == 1 and step.role:
            walks.setdefault((step.role, step.actor), (step.time, []))[1].append(step.name)
    for (role, actor), (time, names) in walks.items():
        completed = case.status == "COMPLETED"
        yield _Work(milliseconds(time), case.name, role, actor, tuple(names), completed)
