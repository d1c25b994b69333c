"""A unit of work from its first event to the end of its retention."""

import msgspec

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.messages import Signal
from habitus.memory.kernel.tables import Record, StoredStruct, Table
from habitus.schemas.steps import Status, StepEvent, UowCompleted
from habitus.schemas.times import DAY

# A long run's steps are moved out in pieces, so that its row stays small.
_STEPS_PER_PIECE = 128


class PathStep(StoredStruct, array_like=True):
    role_id: str
    actor_id: str
    name: str


class Application(StoredStruct, array_like=True):
    """A rule that acted on a step. It is `open` until it counts as a success or a failure."""

    rule_id: str
    era: int
    open: bool
    retry: bool = False


class RuleUse(msgspec.Struct, frozen=True):
    """A `rule:` entry of a role, with the action that it had."""

    role_id: str
    key: str
    action: str


class Trace(msgspec.Struct, array_like=True, frozen=True):
    """A pattern that a UOW relied on or taught."""

    actor_id: str
    key: str
    digest: str
    action: str | None = None  # of a `rule:` key


class Start(StoredStruct):
    """An attempt that runs or waits. Its `key` is that of its waiter, if it has one."""

    key: str
    name: str
    attempt: int
    guarded: bool = False  # by a cache or a limit
    slots: dict[str, str] = msgspec.field(default_factory=dict)  # their keys, by rule id
    # The steps inside it that wait for a slot: each waiter's key, and the rule's id.
    blocked_by: dict[str, str] = msgspec.field(default_factory=dict)


class Starts(StoredStruct):
    """The attempts under one step id, oldest first."""

    open: list[Start] = msgspec.field(default_factory=list)
    replaced: int = 0  # the highest attempt that a later one took the place of
    shared: bool = False  # two were open at once, so nobody knows whose an ending is
    failed: int = 0  # failures since then, each of which may come back as a higher attempt


class _UowUpToDue(Record, array_like=True):
    id: str
    active_at: int
    status: Status | None = None
    agent_id: str | None = None

    path_length: int = 0
    latest_steps: list[PathStep] = msgspec.field(default_factory=list)
    approvals: dict[int, str] = msgspec.field(default_factory=dict)  # by place in the path
    checked_out_as: dict[str, str] = msgspec.field(default_factory=dict)  # actor: role
    rules_used: list[RuleUse] = msgspec.field(default_factory=list)
    rules_taught: list[RuleUse] = msgspec.field(default_factory=list)

    # All by step id.
    failures: dict[str, int] = msgspec.field(default_factory=dict)
    applications: dict[str, list[Application]] = msgspec.field(default_factory=dict)
    slots: dict[str, list[str]] = msgspec.field(default_factory=dict)  # see `slots.upgrade`
    cache_keys: dict[str, dict[str, str]] = msgspec.field(default_factory=dict)  # by rule id
    inputs: dict[str, str] = msgspec.field(default_factory=dict)  # keyed hashes

    waiting: dict[str, str] = msgspec.field(default_factory=dict)  # a waiter's key: its queue

    runs_procedure: bool = False  # spares every other step event a look for a run
    trail: list[str] = msgspec.field(default_factory=list)  # step names, to discover procedures
    trail_of_starts: bool = False

    # Kept after the end, in case the result is flagged.
    traces: dict[str, list[Trace]] = msgspec.field(default_factory=dict)  # by role
    blamed: bool = False  # its failure has been counted
    toxic: bool = False


class Uow(_UowUpToDue, kw_only=True):
    starts: dict[str, Starts] = msgspec.field(default_factory=dict)  # by step id
    # By step id: how many that needed approval, or began as a write, have yet to complete.
    approval_steps: dict[str, int] = msgspec.field(default_factory=dict)
    write_steps: dict[str, int] = msgspec.field(default_factory=dict)
    ambiguous_steps: list[str] = msgspec.field(default_factory=list)  # ids that the user was told

    def start(self, step_id: str, key: str) -> Start | None:
        starts = self.starts[step_id].open if step_id in self.starts else ()
        return next((start for start in starts if start.key == key), None)

    def forget(self, step_id: str, start: Start) -> None:
        self.starts[step_id].open.remove(start)
        if not self.starts[step_id].open:
            del self.starts[step_id]


class PathPiece(Record):
    steps: list[PathStep]


UOWS = Table("uow", Uow)
PATH_PIECES = Table("path_piece", PathPiece)


class UowEnded(Signal):
    """A UOW's first ending. `event` is None if the UOW fell silent."""

    uow: Uow
    status: Status
    event: UowCompleted | None


class UowForgotten(Signal):
    """A UOW's retention is over."""

    uow: Uow


def touch(ctx: HandlerContext, uow_id: str) -> Uow:
    """The UOW, ready to be changed. One that has ended stays ended."""
    uow = ctx.edit(UOWS, uow_id)
    if uow is None:
        due = ctx.after_days(ctx.policy.uow_silence_days)
        return ctx.put(UOWS, Uow(id=uow_id, active_at=ctx.stamp, due=due), uow_id)
    if uow.status is None and ctx.stamp > uow.active_at:
        uow.active_at = ctx.stamp
    return uow


def add_to_path(ctx: HandlerContext, uow: Uow, event: StepEvent) -> int | None:
    """Returns the step's place in the path, or None if it teaches nothing."""
    if event.role_id is None or uow.status is not None:
        return None
    step = PathStep(role_id=event.role_id, actor_id=event.actor, name=event.step.name)
    uow.latest_steps.append(step)
    uow.path_length += 1
    if len(uow.latest_steps) == _STEPS_PER_PIECE:
        ctx.put(PATH_PIECES, PathPiece(steps=uow.latest_steps), f"{uow.path_length:012}", uow.id)
        uow.latest_steps = []
    return uow.path_length - 1


def note_approval(ctx: HandlerContext, uow: Uow, place: int, answer: str) -> None:
    """How the approval at this place in the path was answered."""
    uow.approvals[place] = answer


def paths(ctx: HandlerContext, uow: Uow) -> dict[tuple[str, str], list[str]]:
    """The step names of each (role, actor), with how each approval was answered."""
    pieces = ctx.scan(PATH_PIECES, uow.id) if uow.path_length > len(uow.latest_steps) else []
    found: dict[tuple[str, str], list[str]] = {}
    steps = [step for piece in pieces for step in piece.steps] + uow.latest_steps
    for place, step in enumerate(steps):
        answer = uow.approvals.get(place)
        name = f"{step.name}={answer}" if answer else step.name
        if step.actor_id:  # an erased actor's is empty
            found.setdefault((step.role_id, step.actor_id), []).append(name)
    return found


def complete(ctx: HandlerContext, event: UowCompleted) -> None:
    known = ctx.get(UOWS, event.uow_id)
    if known is None or known.status is None:
        _end(ctx, touch(ctx, event.uow_id), event.status, event)


def _end(ctx: HandlerContext, uow: Uow, status: Status, event: UowCompleted | None) -> None:
    uow.status = status
    ctx.announce(UowEnded(uow, status, event))
    if uow.path_length > len(uow.latest_steps):
        ctx.delete_group(PATH_PIECES, uow.id)
    due = ctx.after_days(ctx.policy.uow_retention_days) + 1
    ended = Uow(id=uow.id, active_at=ctx.stamp, status=status, due=due)
    ended.traces, ended.blamed, ended.toxic = uow.traces, uow.blamed, uow.toxic
    # A payment may fail after its run was given up.
    ended.approval_steps = {step: count for step, count in uow.approval_steps.items() if count}
    ended.write_steps = uow.write_steps
    ctx.put(UOWS, ended, uow.id)


def review(ctx: HandlerContext, stored: Uow) -> None:
    uow = ctx.edit(UOWS, stored.id) or stored
    silent_at = uow.active_at + round(ctx.policy.uow_silence_days * DAY)
    if uow.status is not None:
        ctx.announce(UowForgotten(uow))
        ctx.delete(UOWS, uow.id)
    elif silent_at > ctx.time:
        # `due` is not moved by each event, so that the row's index entry stays put.
        uow.due = silent_at
    else:
        _end(ctx, uow, "CANCELLED", None)
