"""Between the users' lanes and the tenant's gate."""

import msgspec

from habitus.memory.fleet.outcomes import Outcome
from habitus.memory.kernel.messages import Message
from habitus.memory.kernel.tables import StoredStruct
from habitus.memory.uows import Permit


class Protection(StoredStruct):
    rule: str  # its key
    deadline: int


class Request(StoredStruct):
    """A start, and what it has to get past. Rules are named by their keys."""

    ticket: str
    user_id: str
    caller: str  # stands for the user in what is kept of their calls
    waiter_key: str
    since: int  # its place in every line
    name: str
    step_id: str
    agent_id: str | None = None
    role_id: str | None = None
    plugin: str | None = None
    is_write: bool = False

    shared_version: str = ""  # of the rules by which the following were found
    protection: Protection | None = None
    limits: list[str] = msgspec.field(default_factory=list)
    rates: list[str] = msgspec.field(default_factory=list)
    # By limit: the slot and the permit's number of the nearest step that this one is inside.
    lenders: dict[str, tuple[str, int]] = msgspec.field(default_factory=dict)
    within: list[str] = msgspec.field(default_factory=list)  # the tickets of such steps
    not_before: int = 0


class PermitWanted(Message):
    """It gets a `PermitGiven` or a `PermitRefused`, unless it is withdrawn first."""

    request: Request


class RequestWithdrawn(Message):
    ticket: str


class PermitGiven(Message):
    waiter_key: str
    permit: Permit
    at: int  # the gate's time
    held_by: list[str] = msgspec.field(default_factory=list)  # the rules that made it wait
    is_probe: bool = False


class PermitDelayed(Message):
    """Its user's own rules have moved its `moment`, from which its leases count."""

    permit: Permit


class PermitRefused(Message):
    """The step has waited for as long as it may."""

    waiter_key: str


class Calls(StoredStruct):
    """How calls to a dependency ended: first those that succeeded, then perhaps one more."""

    plugin: str
    rule: str
    successes: int = 0
    succeeded_at: int = 0  # the last of them
    succeeded_for: str = ""  # their caller, if they had only one
    outcome: Outcome | None = None
    caller: str = ""
    retry_after_ms: int = 0
    is_lost: bool = False  # it was a write, and cannot be repeated


class CallsEnded(Message):
    """`permit` is the last call's. One that `is_unused` gives its moments back."""

    calls: Calls | None = None
    permit: Permit | None = None
    is_unused: bool = False
