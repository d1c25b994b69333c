"""Shows an actor the role's memory at the start of a UOW, and keeps the UOW's scratch notes.

The actor's playbook overrides the role's blueprint key by key, and nothing toxic is shown. The
UOW's workflow then adds its advice.
"""

from collections.abc import Sequence

from habitus.memory.erasure.tombstones import HORIZON, TOMBSTONES
from habitus.memory.guidance.records import EXAMPLE_PAGES, FINDINGS, QUARANTINED_PATHS, WORKFLOWS
from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.messages import Envelope
from habitus.memory.kernel.prefetch import Prefetch, ReadSet, before, before_message
from habitus.memory.kernel.tables import compound
from habitus.memory.roles import checkout, reliance, scratch
from habitus.memory.roles.backlog import BACKLOG
from habitus.memory.roles.messages import AdviceWanted, Checkout
from habitus.memory.roles.ranking import LEAVES, RANKINGS
from habitus.memory.roles.records import BLUEPRINT, CHECKOUTS, ENTRIES, PATTERNS
from habitus.memory.roles.scratch import SCRATCH
from habitus.memory.uows import PATH_PIECES, UOWS, UowClaimed, UowEnded, UowForgotten
from habitus.schemas.outputs import MemoryView
from habitus.schemas.roles import ScratchWritten, UowCheckedOut


def _prefetch_notes(reads: ReadSet, events: Sequence[UowCheckedOut | ScratchWritten]) -> None:
    for event in events:
        reads.row(SCRATCH, event.tenant, event.user_id, event.uow_id)


def _prefetch_rankings(reads: ReadSet, batch: Sequence[tuple[Envelope, Checkout]]) -> None:
    for envelope, message in batch:
        role = envelope.tenant, envelope.owner
        reads.row(BACKLOG, *role)
        reads.row(CHECKOUTS, *role, compound(message.user_id, message.uow_id))
        reads.row(RANKINGS, *role, "", BLUEPRINT)
        reads.row(RANKINGS, *role, "", message.actor_id)


def _prefetch_entries(reads: ReadSet, batch: Sequence[tuple[Envelope, Checkout]]) -> None:
    for envelope, message in batch:
        role = envelope.tenant, envelope.owner
        for group in (BLUEPRINT, message.actor_id):
            if reads.view(*role).get(RANKINGS, "", group) is None:
                reads.group(ENTRIES, *role, group)


AGENT = Agent(
    name="checkout",
    doc=__doc__,
    sides=("user", "role"),
    consumes=(
        on(UowCheckedOut, checkout.check_out),
        on(Checkout, checkout.show),
        on(AdviceWanted, checkout.add_advice),
        when_due(CHECKOUTS, reliance.forget_checkout),
        on(ScratchWritten, scratch.write),
        on(UowEnded, scratch.archive),
        on(UowForgotten, scratch.forget),
    ),
    reads=(
        BACKLOG,
        EXAMPLE_PAGES,
        FINDINGS,
        HORIZON,
        PATTERNS,
        QUARANTINED_PATHS,
        TOMBSTONES,
        WORKFLOWS,
    ),
    writes=(CHECKOUTS, ENTRIES, LEAVES, PATH_PIECES, RANKINGS, SCRATCH, UOWS),
    emits=(MemoryView,),
    sends=(AdviceWanted, Checkout),
    announces=(UowClaimed,),
    prefetch=(
        before(UowCheckedOut, _prefetch_notes),
        before(ScratchWritten, _prefetch_notes),
        before_message(Checkout, _prefetch_rankings),
        Prefetch(Checkout, _prefetch_entries, second_round=True),
    ),
)
