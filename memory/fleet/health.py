"""What every user lane knows of a dependency. A healthy one has no row, and costs one look-up."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.messages import Message
from habitus.memory.kernel.tables import Record, Table
from habitus.schemas.dependencies import DependencyState


class Health(Record):
    plugin: str
    state: DependencyState
    only: str = ""  # the caller for whom alone it is down


HEALTH = Table("dependency_health", Health, per_lane=True, in_rule_cache=True)  # by plugin


class HealthChanged(Message):
    health: Health


def follow(ctx: HandlerContext, message: HealthChanged) -> None:
    health = message.health
    if health.state == "healthy":
        ctx.delete(HEALTH, health.plugin)
    else:
        ctx.put(HEALTH, health, health.plugin)
