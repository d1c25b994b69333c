"""Moves an entry that nobody has used for long to the archive, and back if an admin asks."""

from collections.abc import Sequence

from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.prefetch import ReadSet, before_due
from habitus.memory.kernel.tables import Address
from habitus.memory.roles import decay, entries
from habitus.memory.roles.backlog import BACKLOG
from habitus.memory.roles.messages import (
    Disinherited,
    Inherited,
    RulePromoted,
    RuleWithdrawn,
)
from habitus.memory.roles.ranking import LEAVES, RANKINGS
from habitus.memory.roles.records import ARCHIVE, CHILDREN, ENTRIES, HOLDERS, PATTERNS, Entry
from habitus.memory.roles.signals import PatternSupported
from habitus.schemas.outputs import MemoryChanged
from habitus.schemas.roles import MemoryRestored


def _prefetch_stale(reads: ReadSet, due: Sequence[tuple[Address, Entry]]) -> None:
    entries.load_for_removal(reads.view("", ""), due)


AGENT = Agent(
    name="decay",
    doc=__doc__,
    sides=("role",),
    consumes=(
        when_due(ENTRIES, decay.review),
        on(MemoryRestored, decay.restore),
        when_due(ARCHIVE, decay.forget_archived),
    ),
    reads=(BACKLOG,),
    writes=(ARCHIVE, CHILDREN, ENTRIES, HOLDERS, LEAVES, PATTERNS, RANKINGS),
    emits=(MemoryChanged,),
    sends=(Disinherited, Inherited, RulePromoted, RuleWithdrawn),
    announces=(PatternSupported,),
    prefetch=(before_due(Entry, _prefetch_stale),),
)
