"""Passes each tick on to every lane.

The core has no clock. A lane that a tick reaches hands each of its rows that is due to the agent
that consumes that table with `when_due`.
"""

from habitus.memory import clock
from habitus.memory.kernel.agent import Agent, on
from habitus.memory.kernel.messages import Sweep
from habitus.schemas.envelope import Tick

AGENT = Agent(
    name="keep_time",
    doc=__doc__,
    sides=("user",),
    consumes=(on(Tick, clock.start_sweep),),
    sends=(Sweep,),
)
