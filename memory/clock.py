"""A tick reaches every lane as a `Sweep`, for which the core hands out the rows that are due."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.messages import Sweep
from habitus.schemas.envelope import Tick


def start_sweep(ctx: HandlerContext, tick: Tick) -> None:
    ctx.broadcast(Sweep())
