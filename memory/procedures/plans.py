"""A procedure once it is checked: the form that is stored and run."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from habitus.memory.kernel.tables import Part
from habitus.schemas.envelope import Json

Kind = Literal[
    "call", "branch", "for_each", "execute_workflow", "confirm_selection", "confirm_batch"
]
BUILT_IN_ACTIONS = frozenset({"for_each", "execute_workflow", "confirm_selection", "confirm_batch"})
SAID = "said"  # the root of references to what the user said


class Step(Part):
    """A step within a branch or a loop has the `label` of the one around it."""

    label: str
    kind: Kind = "call"
    action: str = ""  # the tool, or the procedure that is called
    description: str = ""

    parameters: Json = msgspec.field(default_factory=dict)
    extract: list[str] = msgspec.field(default_factory=list)
    required: list[str] = msgspec.field(default_factory=list)
    uses: dict[str, str] = msgspec.field(default_factory=dict)
    capture: str | None = None

    waits: bool = False
    destructive: bool = False

    condition: str = ""
    then: "Step | None" = None
    otherwise: "Step | None" = None

    collection: str | list[Any] | None = None
    element: str = "item"
    body: "Step | None" = None

    def walk(self) -> Iterator["Step"]:
        yield self
        for inner in (self.then, self.otherwise, self.body):
            if inner is not None:
                yield from inner.walk()

    def actions(self, kind: Kind = "call") -> list[str]:
        return [step.action for step in self.walk() if step.kind == kind]


class Plan(Part):
    """`criteria` is prose, unless it is `checked`."""

    name: str
    steps: list[Step]
    description: str = ""
    criteria: str = ""
    checked: bool = False

    def walk(self) -> Iterator[Step]:
        for step in self.steps:
            yield from step.walk()

    @property
    def callees(self) -> list[str]:
        names = (step.action for step in self.walk() if step.kind == "execute_workflow")
        return list(dict.fromkeys(names))
