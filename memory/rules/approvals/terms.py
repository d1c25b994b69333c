"""What a guard demands of one start. Later changes of the rule leave that as it is."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from habitus.memory.kernel.context import View
from habitus.memory.kernel.tables import StoredStruct, encode
from habitus.memory.rules.approvals.guards import demands
from habitus.memory.rules.index import Rule
from habitus.memory.rules.triggers import ABSENT, look_up
from habitus.memory.values import keyed_hash
from habitus.schemas.envelope import Json
from habitus.schemas.rules import Scope
from habitus.schemas.steps import StepEvent
from habitus.schemas.times import SECOND

LONGEST_SHOWN = 2000  # characters of one value
_CUT = "… (cut short)"


class CitedRule(StoredStruct):
    key: str
    id: str
    version: int
    name: str | None = None
    scope: Scope = "user"
    role_id: str | None = None
    enforced: bool = False


class Terms(StoredStruct):
    """`rule` is None for a step that only its engine marked."""

    approvers: list[str]
    rule: CitedRule | None = None
    names_approvers: bool = False
    quorum: int = 1
    escalate_to: list[str] = msgspec.field(default_factory=list)
    escalate_after_ms: int | None = None
    timeout_ms: int | None = None
    undecided: str | None = None  # why the guard holds, if that is only because it fails closed
    fields: list[str] = msgspec.field(default_factory=list)  # that are to be shown
    shown: Json = msgspec.field(default_factory=dict)  # those that the step has, until it asks

    @property
    def is_out_of_reach(self) -> bool:
        return len({*self.approvers, *self.escalate_to}) < self.quorum

    @property
    def may_be_learned(self) -> bool:
        """Whether a rule of the step's user could answer in their place."""
        return not (self.names_approvers or (self.rule and self.rule.enforced))


def cite(rule: Rule) -> CitedRule:
    stored = rule.stored
    return CitedRule(
        key=rule.key,
        id=stored.id,
        version=stored.version,
        name=stored.name,
        scope=stored.scope,
        role_id=stored.role_id,
        enforced=stored.enforced,
    )


def of_guard(
    guard: Rule, user_id: str, actor_id: str | None, data: Any = None, more: Sequence[str] = ()
) -> Terms:
    """`more` are the fields that the step itself asks to have shown."""
    wanted = demands(guard)
    is_named, fields = wanted.approvers is not None, _fields(wanted.show or (), more)
    allows_self = not is_named if wanted.allow_self is None else wanted.allow_self
    # In any letter case, since that is how two systems differ over one e-mail address.
    barred = set() if allows_self else {user_id.casefold(), (actor_id or "").casefold()}
    approvers = [user_id] if wanted.approvers is None else wanted.approvers
    return Terms(
        rule=cite(guard),
        names_approvers=is_named,
        approvers=[person for person in approvers if person.casefold() not in barred],
        quorum=wanted.quorum,
        escalate_to=[who for who in wanted.escalate_to or () if who.casefold() not in barred],
        escalate_after_ms=_milliseconds(wanted.escalate_after_seconds),
        timeout_ms=_milliseconds(wanted.timeout_seconds),
        fields=fields,
        shown=_shown(data, fields),
    )


def of_a_mark(user_id: str, data: Any = None, show: Sequence[str] = ()) -> Terms:
    return Terms(approvers=[user_id], fields=(fields := _fields(show)), shown=_shown(data, fields))


def digest(view: View, guards: Sequence[Rule], event: StepEvent) -> str:
    """Of all that an approval is about: the step, its guards, and what they test and show."""
    tested = [guard.trigger.field for guard in guards if guard.trigger.field]
    shown = (demands(guard).show or () for guard in guards)
    values = _values(event.data, _fields(tested, event.step.show or (), *shown))
    demanded = {guard.key: guard.stored.saved for guard in guards}
    return keyed_hash(view, [event.step.name, event.actor, demanded, values])


def _fields(*lists: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(field for fields in lists for field in fields))


def _values(data: Any, fields: list[str]) -> Json:
    return {field: value for field in fields if (value := look_up(data, field)) is not ABSENT}


def _shown(data: Any, fields: list[str]) -> Json:
    return {field: _bounded(value) for field, value in _values(data, fields).items()}


def _bounded(value: Any) -> Any:
    text = value if isinstance(value, str) else encode(value).decode()
    return value if len(text) <= LONGEST_SHOWN else text[:LONGEST_SHOWN] + _CUT


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else max(round(seconds * SECOND), 1)
