"""A unit of work as it is stored, and its path."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.messages import Signal
from habitus.memory.kernel.tables import Record, StoredStruct, Table
from habitus.memory.values import memory_key
from habitus.schemas.steps import Status, UowCompleted

# A long run's steps are moved out in pieces, so that its row stays small.
_STEPS_PER_PIECE = 128
PATH = "path:"  # begins the key of a path in a role's memory

Attributes = dict[str, bool | float | str]


class PathStep(StoredStruct, array_like=True):
    role_id: str  # empty if it had none
    actor_id: str
    name: str
    failed: bool = False  # as last reported
    bound: tuple[str, float] | None = None  # an approval's `bound_by`, and that number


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


class Permit(StoredStruct):
    """What the gate, or its user's own rates, gave a start, and are to get back when it ends."""

    ticket: str
    number: int  # rises with each permit of the tenant
    moment: int  # at which it may begin
    slots: dict[str, str] = msgspec.field(default_factory=dict)  # their keys, by the limit's
    rates: dict[str, float] = msgspec.field(default_factory=dict)  # what it reserved of each
    plugin: str | None = None  # if it is paced, or a probe
    is_late: bool = False  # it may have been reported only after it ran


class Protected(StoredStruct, array_like=True):
    """A step under protection, from its first attempt until it ends for good."""

    plugin: str
    since: int  # which is also its place in line, however often it starts
    is_running: bool = True
    excused: int = 0  # attempts that met a 429 or an outage
    held_at: int = 0  # when it last asked the gate


class Cover(StoredStruct):
    """How far a step has come with its guards. Only when `retried` may it start again unasked."""

    state: Literal["asked", "running", "retried"]
    digest: str = ""  # of what was approved
    approvals: list[tuple[str, str]] = msgspec.field(default_factory=list)  # their records' places


class Start(StoredStruct):
    """An attempt that runs or waits. If it has a waiter, they have the same `key`."""

    key: str
    name: str
    attempt: int
    needs_its_ending: bool = msgspec.field(default=False, name="guarded")  # for a cache or a limit
    slots: dict[str, str] = msgspec.field(default_factory=dict)  # their keys, by rule id
    queue: str = ""  # in which it waits
    line: str = ""  # of a twin that `Starts.open` had no room for
    lent: list[str] = msgspec.field(default_factory=list)  # such a twin's slots, by rule id
    permit: Permit | None = None


class Starts(StoredStruct):
    """The attempts under one step id, oldest first."""

    open: list[Start] = msgspec.field(default_factory=list)
    lines: dict[str, int] = msgspec.field(default_factory=dict)  # how many more stand in each
    replaced: int = 0  # the highest attempt that a later one took the place of
    shared: bool = False  # two were open at once, so nobody knows whose an ending is
    failed: int = 0  # failures since then, each of which may come back as a higher attempt
    # The limits for which a step inside one of them has waited.
    blocked_by: list[str] = msgspec.field(default_factory=list)


class Shards(StoredStruct):
    """Where a large UOW keeps what it knows of its steps."""

    group: str
    count: int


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

    # All by step id. Once there are `shards`, reach them through `steps_of`.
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
    ambiguous_steps: dict[str, bool] = msgspec.field(default_factory=dict)  # the user was told
    shards: Shards | None = None
    remains: Shards | None = None  # those that it had when it ended
    other_pieces: int = 0  # beside those of its path
    unweighed: int = 0  # step events until its size is next looked at
    protected: dict[str, Protected] = msgspec.field(default_factory=dict)  # by step id
    covers: dict[str, Cover] = msgspec.field(default_factory=dict)  # by step id
    began_at: int = 0
    workflow: str | None = None  # of its last checkout or, once it has ended, of its example
    attributes: Attributes = msgspec.field(default_factory=dict)  # of its checkouts
    is_observed: bool = False


class Shard(Record):
    """Each entry of these is in the shard that its key hashes to."""

    # As in a `Uow`.
    failures: dict[str, int] = msgspec.field(default_factory=dict)
    applications: dict[str, list[Application]] = msgspec.field(default_factory=dict)
    slots: dict[str, list[str]] = msgspec.field(default_factory=dict)
    cache_keys: dict[str, dict[str, str]] = msgspec.field(default_factory=dict)
    starts: dict[str, Starts] = msgspec.field(default_factory=dict)
    approval_steps: dict[str, int] = msgspec.field(default_factory=dict)
    write_steps: dict[str, int] = msgspec.field(default_factory=dict)
    ambiguous_steps: dict[str, bool] = msgspec.field(default_factory=dict)
    protected: dict[str, Protected] = msgspec.field(default_factory=dict)
    covers: dict[str, Cover] = msgspec.field(default_factory=dict)

    # In the place of `Uow.waiting`: its entries by event id, and those ids by step id.
    waiting_events: dict[str, dict[str, str]] = msgspec.field(default_factory=dict)
    waiting_steps: dict[str, list[str]] = msgspec.field(default_factory=dict)
    twins: dict[str, Start] = msgspec.field(default_factory=dict)  # by key
    uses: dict[str, bool] = msgspec.field(default_factory=dict)  # that have left `rules_used`


Steps = Uow | Shard


class PathPiece(Record):
    """A part of the path or, with no `steps`, of what `pieces` moves out."""

    steps: list[PathStep]
    approvals: dict[int, str] = msgspec.field(default_factory=dict)
    checked_out_as: dict[str, str] = msgspec.field(default_factory=dict)
    rules_used: list[RuleUse] = msgspec.field(default_factory=list)
    rules_taught: list[RuleUse] = msgspec.field(default_factory=list)


UOWS = Table("uow", Uow)
SHARDS = Table("uow_shard", Shard)  # grouped by `Shards.group`, by number
PATH_PIECES = Table("path_piece", PathPiece)  # grouped by UOW


class UowEnded(Signal):
    """A UOW's first ending. `event` is None if the UOW fell silent.

    Of a large UOW, `steps` are the first page. The rest follow as `StepsCleared`.
    """

    uow: Uow
    status: Status
    event: UowCompleted | None
    steps: Sequence[Steps]
    uow_id: str


class UowForgotten(Signal):
    """A UOW's retention is over. `steps` are as in `UowEnded`."""

    uow: Uow
    steps: Sequence[Steps]
    uow_id: str


class StepsCleared(Signal):
    """A further page of a large UOW's steps. `status` is None if they came after its end."""

    uow_id: str
    status: Status | None
    steps: Sequence[Steps]


def touch(ctx: HandlerContext, uow_id: str) -> Uow:
    """The UOW, ready to be changed. One that has ended stays ended."""
    uow = ctx.edit(UOWS, uow_id)
    if uow is None:
        due = ctx.after_days(ctx.policy.uow_silence_days)
        return ctx.put(
            UOWS, Uow(id=uow_id, active_at=ctx.stamp, due=due, began_at=ctx.stamp), uow_id
        )
    if uow.status is None and ctx.stamp > uow.active_at:
        uow.active_at = ctx.stamp
    return uow


def is_live(uow: Uow) -> bool:
    """Whether its engine reports it as it runs. Then what is observed of it is passed over."""
    has_steps = uow.path_length or uow.waiting or uow.failures or uow.shards or uow.status
    return bool(has_steps) and not uow.is_observed


def add_to_path(ctx: HandlerContext, uow: Uow, step: PathStep) -> int | None:
    """Returns the step's place in the path, or None if it teaches nothing."""
    if uow.status is not None:
        return None
    uow.latest_steps.append(step)
    uow.path_length += 1
    if len(uow.latest_steps) == _STEPS_PER_PIECE:
        ctx.put(PATH_PIECES, PathPiece(steps=uow.latest_steps), f"{uow.path_length:012}", uow.id)
        uow.latest_steps, approvals, uow.approvals = [], uow.approvals, {}
        for place, answer in approvals.items():
            note_approval(ctx, uow, place, answer)
    return uow.path_length - 1


def note_approval(ctx: HandlerContext, uow: Uow, place: int, answer: str) -> None:
    """How the approval at this place in the path was answered."""
    piece_ends = (place // _STEPS_PER_PIECE + 1) * _STEPS_PER_PIECE
    if piece_ends > uow.path_length:
        uow.approvals[place] = answer
    elif piece := ctx.edit(PATH_PIECES, f"{piece_ends:012}", uow.id):
        piece.approvals[place] = answer


def note_failure(ctx: HandlerContext, uow: Uow, name: str, *, failed: bool) -> None:
    """Whether the latest step of this name stands as failed. It looks back by one piece."""
    steps = uow.latest_steps
    if uow.path_length > len(steps) and all(step.name != name for step in steps):
        piece = ctx.edit(PATH_PIECES, f"{uow.path_length - len(steps):012}", uow.id)
        steps = piece.steps if piece else []
    for step in reversed(steps):
        if step.name == name:
            step.failed = failed
            return


def stretch(view: View, uow: Uow, start: int, stop: int) -> tuple[list[PathStep], dict[int, str]]:
    """The steps at these places of the path, and their approvals by place among them."""
    if start <= 0 and stop >= uow.path_length == len(uow.latest_steps):
        return uow.latest_steps, uow.approvals
    start, stop = max(start, 0), min(stop, uow.path_length)
    first = start - start % _STEPS_PER_PIECE
    ends = range(first + _STEPS_PER_PIECE, stop + _STEPS_PER_PIECE, _STEPS_PER_PIECE)
    pieces = view.get_many(PATH_PIECES, [(f"{end:012}", uow.id) for end in ends])
    steps = [step for piece in pieces for step in piece.steps] + uow.latest_steps
    steps = steps[start - first : stop - first]
    approvals = {p: a for piece in pieces for p, a in piece.approvals.items()} | uow.approvals
    return steps, {p - start: a for p, a in approvals.items() if 0 <= p - start < len(steps)}


def paths(view: View, uow: Uow) -> dict[tuple[str, str], list[str]]:
    """Those that teach a role. An erased actor's name is empty."""
    found = paths_of(*stretch(view, uow, 0, uow.path_length))
    return {doer: names for doer, names in found.items() if all(doer)}


def paths_of(steps: list[PathStep], approvals: dict[int, str]) -> dict[tuple[str, str], list[str]]:
    """The step names of each (role, actor), with how each approval was answered."""
    found: dict[tuple[str, str], list[str]] = {}
    for place, step in enumerate(steps):
        answer = approvals.get(place)
        name = f"{step.name}={answer}" if answer else step.name
        found.setdefault((step.role_id, step.actor_id), []).append(name)
    return found


def path_key(names: list[str]) -> str:
    return memory_key(PATH + " > ".join(names))
