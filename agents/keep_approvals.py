"""Forgets the record of an approval when its retention is over."""

from habitus.memory.kernel.agent import Agent, when_due
from habitus.memory.rules.approvals import records
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS

AGENT = Agent(
    name="keep_approvals",
    doc=__doc__,
    sides=("user", "role"),
    consumes=(when_due(APPROVAL_RECORDS, records.forget),),
    writes=(APPROVAL_RECORDS,),
)
