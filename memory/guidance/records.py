"""A workflow's rows. Their owner is its `agent_id`, or "" for the UOWs that have none."""

from typing import Literal

import msgspec

from habitus.memory.kernel.tables import Record, StoredStruct, Table

Operator = Literal[">", ">=", "<", "<=", "=="]
Outcome = Literal["failed", "rejected"]


class Workflow(Record):
    """Its pages are numbered from `oldest` to `newest`. It is due when its conditions are stale."""

    oldest: int = 0
    newest: int = 0
    spared: list[int] = msgspec.field(default_factory=list)  # older pages, or parts of them
    has_facts: bool = False  # so there may be conditions to find
    has_unmarked_steps: bool = False  # which a guard for its `agent_id` would miss


class Page(Record):
    """It is due when the first of its examples is to be forgotten."""

    number: int
    examples: list[msgspec.Raw] = msgspec.field(default_factory=list)


class When(StoredStruct):
    field: str
    operator: Operator
    value: bool | float | str


class Then(msgspec.Struct, frozen=True, omit_defaults=True):
    step: str | None = None
    outcome: Outcome | None = None


class Condition(StoredStruct):
    """`then` came about in `hits` of the `support` UOWs for which `when` holds."""

    when: When
    then: Then
    hits: int
    support: int
    other_hits: int
    other_support: int
    is_bound: bool = False  # the field is the one that the rejected step is `bound_by`


class Findings(Record):
    conditions: list[Condition] = msgspec.field(default_factory=list)  # most telling first
    offered: dict[str, When] = msgspec.field(default_factory=dict)  # by insight id


WORKFLOWS = Table("workflow", Workflow)
EXAMPLE_PAGES = Table("example_page", Page)  # by `page_key`
FINDINGS = Table("findings", Findings)
QUARANTINED_PATHS = Table("quarantined_path", Record, per_lane=True)  # by `path_id`


def page_key(number: int) -> str:
    return f"{number:012}"
