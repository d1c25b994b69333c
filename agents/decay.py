"""Moves an entry that nobody has used for long to the archive, and back if an admin asks."""

from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.sweeps import RoleRowsDue
from habitus.memory.roles import decay
from habitus.memory.roles.backlog import BACKLOG
from habitus.memory.roles.messages import (
    Disinherited,
    Inherited,
    RulePromoted,
    RuleWithdrawn,
)
from habitus.memory.roles.ranking import LEAVES, RANKINGS
from habitus.memory.roles.records import ARCHIVE, CHILDREN, ENTRIES, HOLDERS, PATTERNS
from habitus.memory.roles.signals import PatternSupported
from habitus.schemas.outputs import MemoryChanged
from habitus.schemas.roles import MemoryRestored

AGENT = Agent(
    name="decay",
    doc=__doc__,
    sides=("role",),
    consumes=(
        on(RoleRowsDue, decay.load_ahead),
        when_due(ENTRIES, decay.review),
        on(MemoryRestored, decay.restore),
        when_due(ARCHIVE, decay.forget_archived),
    ),
    reads=(BACKLOG,),
    writes=(ARCHIVE, CHILDREN, ENTRIES, HOLDERS, LEAVES, PATTERNS, RANKINGS),
    emits=(MemoryChanged,),
    sends=(Disinherited, Inherited, RulePromoted, RuleWithdrawn),
    announces=(PatternSupported,),
)
