"""Learns from each workflow's UOWs which step comes next, and when things go wrong.

An ended UOW sends its workflow an example, and a flag takes that back. A tick has the workflow
look for conditions. A checkout comes to it by way of the role.
"""

from collections.abc import Sequence

from habitus.memory.erasure.tombstones import TOMBSTONES
from habitus.memory.guidance import advice, reporting, review, window
from habitus.memory.guidance.messages import ExampleGiven, ExampleRetracted, PathStanding
from habitus.memory.guidance.records import (
    EXAMPLE_PAGES,
    FINDINGS,
    QUARANTINED_PATHS,
    WORKFLOWS,
    page_key,
)
from habitus.memory.kernel.agent import Agent, on, when_due
from habitus.memory.kernel.messages import CLOCK, Envelope
from habitus.memory.kernel.prefetch import Prefetch, ReadSet, before_message
from habitus.memory.rules.insights.guards import GuardProposed, GuardWithdrawn
from habitus.memory.uows import PATH_PIECES, UOWS, UowClaimed, UowEnded
from habitus.schemas.roles import ResultFlagged

_Given = Sequence[tuple[Envelope, ExampleGiven]]


def _prefetch_workflows(reads: ReadSet, batch: _Given) -> None:
    for tenant, owner in {(envelope.tenant, envelope.owner) for envelope, _ in batch}:
        reads.row(WORKFLOWS, tenant, owner)


def _prefetch_pages(reads: ReadSet, batch: _Given) -> None:
    for tenant, owner in {(envelope.tenant, envelope.owner) for envelope, _ in batch}:
        workflow = reads.view(tenant, owner).get(WORKFLOWS)
        reads.row(EXAMPLE_PAGES, tenant, owner, page_key(workflow.newest if workflow else 0))


AGENT = Agent(
    name="guide",
    doc=__doc__,
    sides=("user", "role"),
    consumes=(
        on(UowEnded, reporting.give_example),
        on(ResultFlagged, reporting.retract_example),
        on(UowClaimed, reporting.retract_observed),
        on(ExampleGiven, window.add),
        on(ExampleRetracted, window.retract),
        when_due(EXAMPLE_PAGES, window.expire),
        when_due(WORKFLOWS, review.review),
        on(PathStanding, advice.note_standing),
    ),
    reads=(CLOCK, PATH_PIECES, TOMBSTONES),
    writes=(EXAMPLE_PAGES, FINDINGS, QUARANTINED_PATHS, UOWS, WORKFLOWS),
    sends=(ExampleGiven, ExampleRetracted, GuardProposed, GuardWithdrawn),
    prefetch=(
        before_message(ExampleGiven, _prefetch_workflows),
        Prefetch(ExampleGiven, _prefetch_pages, second_round=True),
    ),
)
