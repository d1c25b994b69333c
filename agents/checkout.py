"""Shows an actor the role's memory at the start of a UOW, and keeps the UOW's scratch notes.

The actor's playbook overrides the role's blueprint key by key, and nothing toxic is shown.
"""

from collections.abc import Sequence

from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.messages import Envelope
from habitus.memory.kernel.prefetch import ReadSet, before, before_message
from habitus.memory.kernel.tables import compound
from habitus.memory.roles import checkout, scratch
from habitus.memory.roles.messages import Checkout
from habitus.memory.roles.records import BLUEPRINT, CHECKOUTS, ENTRIES, PATTERNS
from habitus.memory.roles.scratch import SCRATCH
from habitus.memory.uows import PATH_PIECES, UOWS, UowEnded, UowForgotten
from habitus.schemas.outputs import MemoryView
from habitus.schemas.roles import ScratchWritten, UowCheckedOut


def _prefetch_notes(reads: ReadSet, events: Sequence[UowCheckedOut | ScratchWritten]) -> None:
    for event in events:
        reads.row(SCRATCH, event.tenant, event.user_id, event.uow_id)


def _prefetch_entries(reads: ReadSet, batch: Sequence[tuple[Envelope, Checkout]]) -> None:
    for envelope, message in batch:
        role = envelope.tenant, envelope.owner
        reads.row(CHECKOUTS, *role, compound(message.user_id, message.uow_id))
        reads.group(ENTRIES, *role, BLUEPRINT)
        reads.group(ENTRIES, *role, message.actor_id)


AGENT = Agent(
    name="checkout",
    doc=__doc__,
    sides=("user", "role"),
    consumes=(
        on(UowCheckedOut, checkout.check_out),
        on(Checkout, checkout.show),
        when_due(CHECKOUTS, checkout.forget),
        on(ScratchWritten, scratch.write),
        on(UowEnded, scratch.archive),
        on(UowForgotten, scratch.forget),
    ),
    reads=(PATTERNS,),
    writes=(CHECKOUTS, ENTRIES, PATH_PIECES, SCRATCH, UOWS),
    emits=(MemoryView,),
    sends=(Checkout,),
    prefetch=(
        before(UowCheckedOut, _prefetch_notes),
        before(ScratchWritten, _prefetch_notes),
        before_message(Checkout, _prefetch_entries),
    ),
)
