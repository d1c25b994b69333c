"""How often a procedure ran, and how well."""

from habitus.memory.kernel.turn import Turn
from habitus.memory.procedures.records import USAGE, Frame, Usage
from habitus.schemas.envelope import Json
from habitus.schemas.procedures import Ending


def count_start(turn: Turn, frame: Frame) -> None:
    if usage := turn.edit(USAGE, *frame.usage):
        usage.started += 1
        usage.last_used = max(turn.time, usage.last_used or turn.time)


def count_end(turn: Turn, frame: Frame, ending: Ending) -> Usage:
    """A procedure that was deleted meanwhile reports this run alone, and keeps nothing."""
    usage = turn.edit(USAGE, *frame.usage) or Usage(started=1)
    if ending != "cancelled":
        usage.done += ending == "done"
        usage.failed += ending == "failed"
        usage.total_ms += max(0, turn.time - frame.started_at)
    return usage


def metrics(usage: Usage) -> Json:
    ended = usage.done + usage.failed
    return {
        "times_used": usage.started,
        "success_rate": usage.done / ended if ended else 1.0,
        "avg_duration_ms": round(usage.total_ms / ended) if ended else 0,
    }
