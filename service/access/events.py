"""Which events a key may send, and what the audit trail says of each."""

from typing import Any

from habitus.schemas.access import Forbidden, Principal
from habitus.schemas.catalog import EVENT_TYPES, find_type
from habitus.schemas.envelope import Event, Json, RoleEvent
from habitus.schemas.erasure import UserErased
from habitus.schemas.outputs import RuleChanged
from habitus.schemas.rules import FOR_THE_TENANT, InsightApplied, RuleSaved, is_shared
from habitus.schemas.steps import DecisionMade
from habitus.service.access.audit import Entry

STEPS = frozenset({"step-started", "step-completed", "step-failed"})
# Reports of work. They are too many to audit, and the log has them.
TRAFFIC = STEPS | {
    "step-abandoned",
    "spans-observed",
    "uow-checked-out",
    "scratch-written",
    "uow-completed",
    "utterance",
    "conversation-turn",
    "recall-feedback",
}
# An engine passes on what a person answered in the engine's own interface.
_OF_ENGINES = TRAFFIC | {"decision-made", "cache-invalidated"}
_OF_RULES = ("rule-saved", "rule-edited", "rule-deleted", "rule-restored")
# A trace may have spans of several people, and is kept under no user.
_OF_USERS = _OF_ENGINES - {"spans-observed"} | {
    *_OF_RULES,
    *("insight-applied", "insight-dismissed"),
    *("procedure-saved", "procedure-deleted", "shortcut-deleted"),
    *("procedure-published", "procedure-withdrawn", "procedure-voted"),
    *("playbook-rolled-back", "bullet-deleted"),
}
_SENDS = {"engine": _OF_ENGINES, "user": _OF_USERS}
_OF_A_RECALL = {"recall-served", "memories-indexed", "memories-embedded"}
_UNAUDITED = TRAFFIC | _OF_A_RECALL
_UNAUDITED_OF_MODELS = STEPS | {"uow-checked-out"} | _OF_A_RECALL
_OF_OPERATORS = {"shadow-mode-set", "dependency-paused", "dependency-resumed"}
_NAMING = (
    *("role_id", "key", "digest", "rule_id", "insight_id", "request_id", "bullet_id", "name"),
    *("recall_id", "uow_id", "version", "choice", "enabled", "plugin"),
)


def type_of(fields: Json) -> str | None:
    """The type's own spelling. None if there is no such type."""
    name = fields.get("type")
    model = find_type(name) if isinstance(name, str) else None
    return model.TYPE if model else None


def id_text(value: object) -> str | None:
    """As a worker reads an id. What it might read otherwise becomes "", which is nobody's."""
    if value is None:
        return None
    return str(value) if type(value) in (str, int) else ""


def check_event(who: Principal, fields: Json) -> None:
    """For an event that the caller wrote. `fields` are those that a worker will read."""
    who.check_tenant(id_text(fields.get("tenant")), "tenant")
    # With no type it can only become a dead letter, which says so.
    if (
        who.scope != "admin"
        and "type" in fields
        and type_of(fields) not in _SENDS.get(who.scope, ())
    ):
        name = str(fields["type"])[:80]
        raise Forbidden(f"type: a key of the scope {who.scope} may not send {name!r}")
    check_identity(who, fields)


def check_identity(who: Principal, fields: Json) -> None:
    """For any event, also one that a route made."""
    if (person := _decider_named(fields)) is not None:
        who.check_decider(person, id_text(fields.get("user_id")))
    if who.scope != "user" or answers_for_another(who, fields):
        return
    if (action := type_of(fields)) in _OF_RULES:
        for part in (fields, fields.get("rule"), fields.get("changes")):
            check_scope(who, part)
    elif action == InsightApplied.TYPE and _is_for_the_tenant(fields):
        raise Forbidden("insight_id: only an admin's key may create a rule for the tenant")
    who.check_user(id_text(fields.get("user_id")))
    insights = fields.get("insights")
    parts = [fields, *(insights if isinstance(insights, list) else ())]
    who.check_actors(id_text(part.get("actor_id")) for part in parts if isinstance(part, dict))
    if fields.get("remediation"):
        raise Forbidden("remediation: it quarantines a role's memory, which a user's key may not")


def answers_for_another(who: Principal, fields: Json) -> bool:
    """The one event that a user's key may send for another user, and only `as_approver`."""
    is_anothers = who.scope == "user" and id_text(fields.get("user_id")) != who.user_id
    return is_anothers and type_of(fields) == DecisionMade.TYPE


def _decider_named(fields: Json) -> str | None:
    written = fields.get("decided_by")
    return (
        None if written in (None, "") or type_of(fields) != DecisionMade.TYPE else id_text(written)
    )


def check_scope(who: Principal, written: object) -> None:
    """Of a rule, a patch of one, or an event that names one."""
    if who.scope != "admin" and is_shared(written):
        raise Forbidden("scope: only an admin's key may change a role's or the tenant's rules")


def _is_for_the_tenant(fields: Json) -> bool:
    return str(fields.get("insight_id")).startswith(FOR_THE_TENANT)


def entry_for(who: Principal, fields: Json) -> Entry | None:
    """None for an event that is not audited."""
    action = type_of(fields)
    unaudited = _UNAUDITED_OF_MODELS if who.via == "mcp" else _UNAUDITED
    quarantines = action == "uow-completed" and fields.get("remediation")
    if action is None or (action in unaudited and not quarantines):
        return None
    tenant = id_text(fields.get("tenant")) or "default"
    if action == UserErased.TYPE:  # its row can be newer than the erasure, and would keep the name
        return Entry(tenant, action, "(erased)")
    # The sender of these is a placeholder, and erasing a user of that name must not touch them.
    nobodys = issubclass(EVENT_TYPES[action], RoleEvent) or action in _OF_OPERATORS
    user_id = None if nobodys else id_text(fields.get("user_id"))
    return Entry(
        tenant=tenant,
        action=action,
        target=_target(fields, EVENT_TYPES[action]),
        user_id=user_id,
        event_id=id_text(fields.get("id")),
        decided_by=(_decider_named(fields) or user_id) if action == DecisionMade.TYPE else None,
    )


def denial_of(who: Principal, route: Entry, fields: Json) -> Entry:
    """An answer's also has the question and the name given, in the columns that erasure clears."""
    if type_of(fields) != DecisionMade.TYPE or not (user_id := id_text(fields.get("user_id"))):
        return route
    person = _decider_named(fields) or who.user_id or user_id
    return route._replace(target=_target(fields, DecisionMade), user_id=user_id, decided_by=person)


def target_in(outputs: list[Json]) -> str | None:
    """A rule that is saved without an id is given one."""
    changed = (output for output in outputs if output["type"] == RuleChanged.TYPE)
    return next((_target(output, RuleSaved) for output in changed), None)


def _target(fields: Json, model: type[Event]) -> str:
    """That of a shared rule begins with its scope, by which an erasure knows to keep it."""
    named = _scope_in(fields, model)
    named |= {name: fields.get(name) for name in _NAMING if name in model.__struct_fields__}
    if model is RuleSaved and named.get("scope"):
        named["role_id"] = fields["rule"].get("role_id")
    for part, label, field in (("rule", "rule_id", "id"), ("procedure", "name", "name")):
        if part in model.__struct_fields__ and isinstance(whole := fields.get(part), dict):
            named[label] = whole.get(field)
    return " ".join(
        f"{name}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in named.items()
        if isinstance(value, str | int)
    )


def _scope_in(fields: Json, model: type[Event]) -> Json:
    written: Any = fields.get("rule") if model is RuleSaved else fields
    if model.TYPE in _OF_RULES and is_shared(written):
        return {"scope": str(written["scope"]).strip().lower()}
    return {"scope": "tenant"} if model is InsightApplied and _is_for_the_tenant(fields) else {}
