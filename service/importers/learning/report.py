"""What a log taught, ready to be printed as JSON, text or a page."""

from dataclasses import asdict, dataclass
from itertools import groupby
from operator import attrgetter

from habitus.schemas.envelope import Json
from habitus.schemas.policy import Policy
from habitus.service.guidance.captions import counted
from habitus.service.importers.learning.coverage import NEWCOMER_CASES, Coverage, Path, Share
from habitus.service.importers.learning.guidance import Guidance
from habitus.service.importers.sparing.spared import Spared


@dataclass(frozen=True)
class Pattern:
    role_id: str
    steps: Path
    actors: int
    executions: int


@dataclass(frozen=True)
class Role:
    id: str
    patterns: list[Pattern]
    coverage: Coverage


@dataclass(frozen=True)
class Report:
    cases: int
    events: int
    skipped: int
    harvested: int
    promoted: list[Pattern]
    coverage: Coverage
    role_coverage: dict[str, Coverage]
    policy: Policy
    guidance: Guidance
    spared: Spared
    is_anonymous: bool

    def roles(self) -> list[Role]:
        """The roles that have a blueprint, and their patterns, the most used first."""
        ranked = sorted(self.promoted, key=lambda p: (p.role_id, -p.executions, -p.actors, p.steps))
        roles = [
            Role(role, list(patterns), self.role_coverage.get(role, Coverage()))
            for role, patterns in groupby(ranked, attrgetter("role_id"))
        ]
        return sorted(roles, key=lambda role: -sum(p.executions for p in role.patterns))

    def as_json(self) -> Json:
        roles = self.roles()
        return {
            "cases": self.cases,
            "events": self.events,
            "skipped": self.skipped,
            "guidance": self.guidance.as_json(),
            "spared": self.spared.as_json(),
            "harvested": self.harvested,
            "promoted": [asdict(pattern) for role in roles for pattern in role.patterns],
            "coverage": asdict(self.coverage)
            | {"roles": [{"role_id": role.id, **asdict(role.coverage)} for role in roles]},
        }

    def threshold(self) -> str:
        policy = self.policy
        if policy.promotion_needs_approval:
            return "A path joins its role's blueprint only once an admin approves it."
        return (
            f"A path joins its role's blueprint when {counted(policy.promotion_actors, 'actor')} "
            f"have taken it, or when at least {policy.promotion_min_actors} have taken it "
            f"{counted(policy.promotion_executions, 'time')}."
        )


NO_ACTORS = "The log names no actor, so it cannot show who shares a path, and none is learned."
COVERAGE_METHOD = (
    "A path is the two or more steps that one actor took in one completed case. It is later work "
    "if its role had a blueprint when it was begun, and covered if that blueprint already held "
    f"exactly this path. A newcomer is in their first {NEWCOMER_CASES} cases of a role."
)


def share(part: Share) -> str:
    return f"{part.percent}% ({part.covered:,} of {part.of:,})" if part.of else "n/a"


def runs(steps: Path) -> list[str]:
    """The steps, with each run of the same step written once."""
    lengths = ((name, len(list(repeats))) for name, repeats in groupby(steps))
    return [name if length == 1 else f"{name} (x{length})" for name, length in lengths]
