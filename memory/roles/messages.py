"""What users and roles send each other."""

from typing import Any, Literal

import msgspec

from habitus.memory.guidance.messages import Advice, Situation
from habitus.memory.kernel.messages import Message
from habitus.memory.kernel.tables import StoredStruct
from habitus.memory.uows import RuleUse, Trace
from habitus.schemas.steps import Status

Standing = Literal["quarantined", "released", "purged"]
ByParent = dict[str, list[str]]  # digests, by `parent_id`. None at all means every value.


class Lesson(StoredStruct):
    actor_id: str
    key: str
    value: Any
    digest: str = ""  # of the value, where the sender has it already


class Deferral(StoredStruct):
    """Of a message that the role has sent itself again."""

    erasures: int  # how many the lane knew of when the message first came
    behind: str | None = None  # the job that it waits for
    rounds: int = 0


class Outcome(Message):
    """How a UOW ended, for one role that took part. `used` are keys of the role `used_in`."""

    user_id: str
    uow_id: str
    actor_id: str
    status: Status
    used_in: str
    toxic: bool = False
    lessons: list[Lesson] = msgspec.field(default_factory=list)
    relied_on: list[Trace] = msgspec.field(default_factory=list)
    used: list[str] = msgspec.field(default_factory=list)
    checked_out: bool = True  # false spares the role a look for what it showed
    deferral: Deferral | None = None  # then only the `lessons` that are left concern it


class Flag(Message):
    """A finished UOW was wrong. It counts once as a failure, and once as a toxic one."""

    user_id: str
    uow_id: str
    traces: list[Trace]
    counted: bool
    was_toxic: bool = False
    toxic: bool = True  # false for the later pages of a plain failure
    deferral: Deferral | None = None  # then `traces` are all that is left


class Checkout(Message):
    user_id: str
    uow_id: str
    actor_id: str
    limit: int
    is_open: bool = False  # so an `Outcome` will follow
    deferral: Deferral | None = None
    situation: Situation | None = None  # version 0.1.0 sent none
    advice: Advice | None = None  # once it is back from the workflow


class AdviceWanted(Message):
    """From the role to the workflow, which completes the `view` and publishes it.

    A memory too large to go along stays behind, and the checkout comes back for it.
    """

    checkout: Checkout
    role_id: str
    view_id: str
    memory: msgspec.Raw


class Inherited(Message):
    """To the role whose `keys` the sender's pattern was learned from.

    The values are those shown to the UOW whose `ending` (its user and its id) taught it or, for
    an entry out of the archive, `digests`. With neither they are unknown.

    With `more`, holders are not told yet of what the answer takes: one with no `keys` will follow.
    """

    role_id: str
    actor_id: str | None
    keys: list[str]
    child: tuple[str, str]  # the pattern's key and digest
    ending: tuple[str, str] | None = None
    digests: dict[str, list[str]] = msgspec.field(default_factory=dict)  # by key
    more: bool = False


class ParentQuarantined(Message):
    """From a role whose key the receiver has learned from. No `digest` means any value.

    With `values` it tells of a page of a quarantine instead, and whether `more` pages follow.

    With `shown` it answers `Inherited` instead, by `parent_id`, and a key that showed nothing has
    no values. A worker of version 0.1.0 could read no new kind of message, and acts on `parent`
    alone, so that is then a toxic one among them or else "".
    """

    parent: str
    child: tuple[str, str] | None = None  # the only pattern concerned, as in `Inherited`
    digest: str | None = None
    shown: dict[str, dict[str, bool]] = msgspec.field(default_factory=dict)
    values: ByParent | None = None
    more: bool = False


class Disinherited(Message):
    """The sender no longer has a pattern that was learned from this key."""

    role_id: str
    key: str


class RuleUsed(Message):
    actor_id: str
    key: str
    action: str


class RuleHeld(RuleUsed):
    step_pattern: str
    field: str


class RuleDropped(RuleUsed):
    pass


class RulePromoted(Message):
    use: RuleUse
    step_pattern: str
    field: str


class RuleWithdrawn(Message):
    role_id: str
    key: str


class RuleStanding(Message):
    use: RuleUse
    standing: Standing
    after: str | None = None  # the last teacher of the page before


class NextRolePage(Message):
    """Of a job. `spent` is the backlog's when this was sent."""

    job: str
    spent: int
    rounds: int = 0  # that it has waited


class MarkEntries(Message):
    """The next page of a pattern's entries, from version 0.1.0."""

    key: str
    digest: str
    after: str


class ParentReleased(Message):
    parent: str
    digests: list[str] = msgspec.field(default_factory=list)  # none means every value
    partly: bool = False  # another of the key's values stays in quarantine
    # The same three, for each further key of the page.
    others: list[tuple[str, list[str], bool]] = msgspec.field(default_factory=list)


class PurgeMore(Message):
    """The next page of a purge, from version 0.1.0."""

    key: str
    digest: str
