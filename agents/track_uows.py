"""Follows each unit of work (UOW) to its end, and forgets it when its retention is over.

A UOW ends when its engine says so, or when it has long been silent. The other agents hear of both
moments by a signal.
"""

from collections.abc import Sequence

from habitus.memory import endings
from habitus.memory.backlog import BACKLOG, JOBS, NextTurn, PageDue
from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.prefetch import ReadSet, before
from habitus.memory.kernel.tables import short
from habitus.memory.shards import UowSharded
from habitus.memory.uows import (
    PATH_PIECES,
    SHARDS,
    UOWS,
    StepsCleared,
    UowClaimed,
    UowEnded,
    UowForgotten,
)
from habitus.schemas.envelope import Event
from habitus.schemas.steps import UowCompleted


def _prefetch_uows(reads: ReadSet, events: Sequence[Event]) -> None:
    named = {(event.tenant, event.user_id, event.uow_id) for event in events}
    # Nearly every event comes this way, so the addresses are built without a call for each.
    reads.rows |= {(UOWS.kind, tenant, user, "", short(uow)) for tenant, user, uow in named if uow}


AGENT = Agent(
    name="track_uows",
    doc=__doc__,
    sides=("user",),
    consumes=(
        on(UowCompleted, endings.complete),
        on(UowClaimed, endings.make_way),
        when_due(UOWS, endings.review),
        on(PageDue, endings.clear_page),
    ),
    writes=(BACKLOG, JOBS, PATH_PIECES, SHARDS, UOWS),
    sends=(NextTurn,),
    announces=(StepsCleared, UowClaimed, UowEnded, UowForgotten, UowSharded),
    prefetch=(before(Event, _prefetch_uows),),
)
