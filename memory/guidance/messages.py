"""What users and roles send to a workflow, which lives on the role lane of its `agent_id`."""

import msgspec

from habitus.memory.guidance.examples import Course
from habitus.memory.kernel.messages import Message
from habitus.memory.kernel.tables import StoredStruct
from habitus.schemas.envelope import Json


class ExampleGiven(Message):
    example: msgspec.Raw
    began_at: int
    has_facts: bool = False
    is_unmarked: bool = False  # it has a `bound_by` number, and its steps did not name the workflow


class ExampleRetracted(Message):
    example_id: str


class PathStanding(Message):
    """To every role lane, since a role does not know the workflows of its paths."""

    path_id: str
    is_quarantined: bool


class Situation(StoredStruct):
    """Of a UOW at its checkout."""

    workflow: str
    course: Course
    is_selective: bool = False  # the request had attributes, so it wants only what holds


class Advice(StoredStruct):
    next: list[Json] = msgspec.field(default_factory=list)
    guidance: list[Json] = msgspec.field(default_factory=list)
