"""Gives each of a user's wide jobs its turn, a page at a time, so that other events need not wait.

The agent that deferred a job does its pages: of a long queue, a large UOW or a large cache.
"""

from habitus.memory import backlog
from habitus.memory.backlog import BACKLOG, JOBS, NextTurn, PageDue
from habitus.memory.kernel.agent import Agent, on, when_due

AGENT = Agent(
    name="work_in_pages",
    doc=__doc__,
    sides=("user",),
    consumes=(
        on(NextTurn, backlog.next_page),
        when_due(BACKLOG, backlog.start_again),
    ),
    writes=(BACKLOG, JOBS),
    sends=(NextTurn,),
    announces=(PageDue,),
)
