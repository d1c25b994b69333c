"""What is stored of a user's procedures, shortcuts and runs."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from habitus.memory.kernel.tables import Record, StoredStruct, Table
from habitus.schemas.envelope import Json

Kind = Literal[
    "call", "branch", "for_each", "execute_workflow", "confirm_selection", "confirm_batch"
]
BUILT_IN_ACTIONS = frozenset({"for_each", "execute_workflow", "confirm_selection", "confirm_batch"})
SAID = "said"  # the root of references to what the user said


class Step(StoredStruct):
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


class Plan(StoredStruct):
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


class StoredProcedure(Record):
    """`definition` is as it was written, and `plan` as it is run."""

    definition: Json
    plan: Plan
    trigger: str
    created_at: int
    priority: float = 0
    examples: list[str] = msgspec.field(default_factory=list)

    @property
    def name(self) -> str:
        return self.plan.name


class Shortcut(Record):
    phrase: str
    means: str
    created_at: int


class Usage(Record):
    started: int = 0
    done: int = 0
    failed: int = 0
    total_ms: int = 0
    last_used: int | None = None


class Value(StoredStruct):
    """A run's variable. `origins` says where it came from: the lists that held it, then itself.

    Consent is given to origins, so that task 7 never stands in for project 7.
    """

    content: Any
    origins: list[str]
    nouns: list[str] = msgspec.field(default_factory=list)  # "tasks" if `search_tasks` found it


class Capture(StoredStruct):
    """`value` is None if the step's result lacked the field."""

    label: str
    field: str
    value: Value | None = None


class Loop(StoredStruct):
    step: Step
    items: Value
    agreed: bool = False
    place: int = 0  # of the current element, from 1
    results: list[Any] = msgspec.field(default_factory=list)


class Frame(StoredStruct):
    """One procedure under way. It holds its own copy of the plan, which no edit can reach."""

    plan: Plan
    started_at: int
    usage: tuple[str, str]  # the key and group of its `Usage`
    prefix: str = ""
    place: int = 0  # how many of the plan's steps have begun
    current: Step | None = None
    loops: list[Loop] = msgspec.field(default_factory=list)
    said: dict[str, Value] = msgspec.field(default_factory=dict)
    answers: dict[str, Value] = msgspec.field(default_factory=dict)  # by the reference they fill
    captures: list[Capture] = msgspec.field(default_factory=list)

    @property
    def step(self) -> Step:
        assert self.current is not None
        return self.current

    @property
    def step_id(self) -> str:
        return self.prefix + self.step.label + "".join(f".{loop.place}" for loop in self.loops)


class Pause(StoredStruct):
    """What a run waits for. `fields` are those of the `procedure-step` that said so."""

    status: Literal["call", "confirm", "ask"]
    fields: Json
    origins: list[str] = msgspec.field(default_factory=list)  # of all that is shown
    nouns: list[str] = msgspec.field(default_factory=list)  # of the choices
    reference: str = ""  # what the answer to an `ask` fills
    held_by: str | None = None  # the step event that waits for a rule's question or a slot
    has_result: bool = False


class Run(Record):
    uow_id: str
    name: str
    frames: list[Frame] = msgspec.field(default_factory=list)
    pause: Pause | None = None
    auto: bool = False
    consented: list[str] = msgspec.field(default_factory=list)  # origins
    agreed: bool = False  # the user has just said yes to the current step
    steps_taken: int = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]


PROCEDURES = Table("procedure", StoredProcedure)  # by name
SHORTCUTS = Table("shortcut", Shortcut)  # by `plain` phrase
USAGE = Table("procedure_usage", Usage)  # a procedure's by name, a shortcut's in `OF_SHORTCUTS`
RUNS = Table("procedure_run", Run)  # by UOW id
OF_SHORTCUTS = "shortcuts"
