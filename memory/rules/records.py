"""Rules as they are stored, and as they are shown."""

from typing import Literal

import msgspec

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import UNDATED, Record, Table
from habitus.memory.rules.stats import RuleCounts, counts_of
from habitus.memory.uows import RuleUse
from habitus.schemas.envelope import Json
from habitus.schemas.ids import derive
from habitus.schemas.outputs import RuleChange
from habitus.schemas.rules import Origin, RuleStatus, Scope
from habitus.schemas.times import format_time

TENANT = ""  # the owner of all shared rules, also a role's
_SHARED = "\x1f"
# Who or what changed a rule.
ChangedBy = Literal[
    "person", "changed_answer", "learning", "low_score", "quarantine", "expiry", "erasure"
]


class StoredRule(Record):
    """Replaced whole, never edited: a `RuleIndex` holds it. Its counts are in `RuleCounts`."""

    id: str
    rule_type: str
    trigger: Json
    action: str
    params: Json = msgspec.field(default_factory=dict)
    agent_id: str | None = None
    priority: int = 100
    status: RuleStatus = "active"
    expires_at: int | None = None
    name: str | None = None
    description: str | None = None
    created_from: Origin = "manual"
    created_from_insight_id: str | None = None
    created_from_snapshot_id: str | None = None

    version: int = 0
    saved: int = 0  # its place among all of the user's saves
    era: int = 0  # the save from which its score is counted
    created_at: int = 0
    updated_at: int = 0
    deactivated_by: ChangedBy | None = None
    deactivated_at: int | None = None
    adapted: bool = False
    teaches: RuleUse | None = None
    learned_from_errors: str | None = None  # a key of ERROR_WATCHES
    auto_disable: bool = True
    scope: Scope = "user"
    role_id: str | None = None
    enforced: bool = False

    @property
    def key(self) -> str:
        return rule_key_in(self.scope, self.role_id, self.id)


def rule_key_in(scope: Scope | None, role_id: str | None, rule_id: str) -> str:
    """What state names a rule by: an id is unique only within its scope, but a key is in all."""
    if scope is None or scope == "user":
        return rule_id
    return _SHARED + derive((role_id or "") if scope == "role" else "", rule_id)


def is_shared_key(key: str) -> bool:
    return key.startswith(_SHARED) and len(key) == 33


class RuleVersion(Record):
    """A rule as one change left it or, if it was deleted, as that change found it."""

    rule: StoredRule
    number: int  # its place among all of the user's changes
    change: RuleChange
    by: ChangedBy
    time: int
    event_id: str

    @property
    def key(self) -> str:
        return f"{self.number:016}"


class OptOut(Record, kw_only=True):
    """A `rule:` key whose promoted rule this user has opted out of.

    Earlier releases stored it with no `due`. Every store gives such a row as due at `UNDATED`.
    """

    key: str
    due: int | None = UNDATED
    step_id: str | None = None  # of the last `once` answer, if the key has another name


class Switches(Record):
    shadow: bool = False


class Sequence(Record):
    last: int = 0


RULES = Table("rule", StoredRule, in_rule_cache=True)  # by key
VERSIONS = Table("rule_version", RuleVersion)  # grouped by the rule's key
# Each user lane's copy of the tenant's `RULES`.
SHARED_RULES = Table("shared_rule", StoredRule, per_lane=True, in_rule_cache=True)
OPT_OUTS = Table("spared", OptOut, in_rule_cache=True)
ROLE_RULES = Table("role_rule", StoredRule, per_lane=True, in_rule_cache=True)  # grouped by role
SWITCHES = Table("switches", Switches, per_lane=True, in_rule_cache=True)
SEQUENCE = Table("sequence", Sequence)

_DEACTIVATED = {
    "person": "Turned off by a person",
    "changed_answer": "Replaced by a different answer",
    "low_score": "Low effectiveness score",
    "quarantine": "Quarantined in the role's memory",
    "expiry": "Expired",
}


def next_number(ctx: HandlerContext) -> int:
    """Rises with each call for a user. Event times cannot order things: they may tie."""
    sequence = ctx.edit(SEQUENCE) or ctx.put(SEQUENCE, Sequence())
    sequence.last += 1
    return sequence.last


def definition(rule: StoredRule) -> Json:
    """The part of a rule that a person writes: a `BehaviorRule`."""
    written = {
        "id": rule.id,
        "agent_id": rule.agent_id,
        "name": rule.name,
        "description": rule.description,
        "rule_type": rule.rule_type,
        "trigger_condition": rule.trigger,
        "action": {"type": rule.action, "params": rule.params},
        "priority": rule.priority,
        "status": rule.status,
        "expires_at": show_time(rule.expires_at),
        "created_from": rule.created_from,
        "created_from_insight_id": rule.created_from_insight_id,
        "created_from_snapshot_id": rule.created_from_snapshot_id,
    }
    # Ids are derived from this, so what a user's rule usually lacks is left out.
    written |= {} if rule.auto_disable else {"auto_disable": False}
    return written if rule.scope == "user" else written | scope_of(rule)


def scope_of(rule: StoredRule) -> Json:
    return {"scope": rule.scope, "role_id": rule.role_id, "enforced": rule.enforced}


def show_rule(view: View, rule: StoredRule) -> Json:
    """The whole rule, with its counts. `view` is its owner's."""
    counts = counts_of(view, rule.key) or RuleCounts()
    return definition(rule) | {
        **scope_of(rule),
        "auto_disable": rule.auto_disable,
        "user_id": view.owner or None,
        "version": rule.version,
        "applied_count": counts.applied,
        "success_count": counts.successes,
        "failure_count": counts.failures,
        "effectiveness_score": counts.score,
        "last_applied_at": show_time(counts.last_applied_at),
        "last_applied_execution_id": counts.last_applied_uow,
        "deactivated_reason": _DEACTIVATED.get(rule.deactivated_by or ""),
        "deactivated_at": show_time(rule.deactivated_at),
        "created_at": show_time(rule.created_at),
        "updated_at": show_time(rule.updated_at),
    }


def show_time(time: int | None) -> str | None:
    return None if time is None else format_time(time)
