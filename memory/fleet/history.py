"""A dependency's last day, by the minute. A minute in which nothing happened has no row."""

from habitus.memory.fleet.dependencies import Dependency
from habitus.memory.fleet.messages import Calls
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Record, Table
from habitus.schemas.dependencies import DependencyState
from habitus.schemas.times import DAY, SECOND

MINUTE = 60 * SECOND


class Minute(Record):
    plugin: str
    start: int
    calls: int = 0  # that ended
    errors: int = 0  # of those, the vendor's
    throttled: int = 0  # and the 429s
    most_held: int = 0
    # As they stood at its end.
    held: int = 0
    state: DependencyState = "healthy"
    pace: float | None = None

    @property
    def key(self) -> str:
        return f"{self.start:016}"


MINUTES = Table("dependency_minute", Minute)  # grouped by plugin


def record(ctx: HandlerContext, dependency: Dependency, calls: Calls | None) -> None:
    start, plugin = ctx.stamp // MINUTE * MINUTE, dependency.plugin
    new = Minute(plugin=plugin, start=start, due=start + MINUTE + DAY)
    minute = ctx.edit(MINUTES, new.key, plugin) or ctx.put(MINUTES, new, new.key, plugin)
    if calls is not None:
        minute.calls += calls.successes + (calls.outcome is not None)
        minute.errors += calls.outcome == "failed"
        minute.throttled += calls.outcome == "throttled"
    minute.most_held = max(minute.most_held, dependency.held)
    minute.held, minute.state = dependency.held, dependency.state
    minute.pace = dependency.pace.per_second if dependency.pace else None


def forget_minute(ctx: HandlerContext, minute: Minute) -> None:
    ctx.drop(MINUTES, minute.key, minute.plugin)
