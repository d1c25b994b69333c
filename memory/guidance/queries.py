"""A tenant's workflows, and all that is counted from the remembered runs of one."""

from dataclasses import dataclass
from typing import NamedTuple

from habitus.memory.guidance.accuracy import Accuracy, accuracy
from habitus.memory.guidance.examples import decode_example, decode_heading
from habitus.memory.guidance.process_map import ProcessMap, process_map
from habitus.memory.guidance.records import EXAMPLE_PAGES, FINDINGS
from habitus.memory.guidance.wording import show_condition
from habitus.memory.kernel.context import Reader
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.times import format_time

MOST_SCORED = 1000


@dataclass(frozen=True)
class WorkflowSummary:
    """`first_condition` is the sentence of the most telling."""

    agent_id: str | None
    last_run_at: str
    conditions: int
    first_condition: str | None


@dataclass(frozen=True)
class Guidance:
    agent_id: str | None
    process_map: ProcessMap
    conditions: list[Json]
    accuracy: Accuracy


class Remembered(NamedTuple):
    """The examples are still encoded, so this is quick to read and to pass on."""

    examples: list[bytes]
    conditions: list[Json]


def list_workflows(reader: Reader, *, limit: int, offset: int = 0) -> list[WorkflowSummary]:
    """By `agent_id`. Of each one's pages it reads only the last."""
    found = []
    for owner, pages in sorted(reader.counts(EXAMPLE_PAGES).items())[offset : offset + limit]:
        [(_, page)] = reader.rows(EXAMPLE_PAGES, owner=owner, limit=1, offset=pages - 1)
        last_run_at = format_time(max(decode_heading(one).at for one in page.examples))
        conditions = _conditions(reader, owner)
        first = conditions[0]["text"] if conditions else None
        found.append(WorkflowSummary(owner or None, last_run_at, len(conditions), first))
    return found


def remembered(reader: Reader, agent_id: str | None) -> Remembered:
    pages = reader.rows(EXAMPLE_PAGES, owner=agent_id or "")
    if not pages:
        which = f"of the workflow {agent_id}" if agent_id else "without an agent_id"
        raise Refusal("not_found", f"no run {which} is remembered")
    examples = [bytes(one) for _, page in pages for one in page.examples]
    return Remembered(examples, _conditions(reader, agent_id or ""))


def figures(encoded: list[bytes]) -> tuple[ProcessMap, Accuracy]:
    """It takes seconds for thousands of runs."""
    examples = [decode_example(one) for one in encoded]
    return process_map(examples), accuracy(examples, most=MOST_SCORED)


def _conditions(reader: Reader, owner: str) -> list[Json]:
    findings = reader.view(owner).get(FINDINGS)
    return [show_condition(one) for one in findings.conditions] if findings else []
