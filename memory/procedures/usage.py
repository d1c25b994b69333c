"""How often a procedure ran, and how well."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.procedures.records import USAGE, Frame, Usage
from habitus.schemas.envelope import Json
from habitus.schemas.procedures import Ending


def count_start(ctx: HandlerContext, frame: Frame) -> None:
    if usage := ctx.edit(USAGE, *frame.usage):
        usage.started += 1
        usage.last_used = max(ctx.time, usage.last_used or ctx.time)


def count_end(ctx: HandlerContext, frame: Frame, ending: Ending) -> Usage:
    """A procedure that was deleted meanwhile reports this run alone, and keeps nothing."""
    usage = ctx.edit(USAGE, *frame.usage) or Usage(started=1)
    if ending != "cancelled":
        usage.done += ending == "done"
        usage.failed += ending == "failed"
        usage.total_ms += max(0, ctx.time - frame.started_at)
    return usage


def metrics(usage: Usage) -> Json:
    ended = usage.done + usage.failed
    return {
        "times_used": usage.started,
        "success_rate": usage.done / ended if ended else 1.0,
        "avg_duration_ms": round(usage.total_ms / ended) if ended else 0,
    }
