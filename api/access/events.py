"""Which events a key may send. A type that is not listed here is for admins."""

from habitus.schemas.access import Forbidden, Principal
from habitus.schemas.catalog import find_type
from habitus.schemas.envelope import Json

STEPS = frozenset({"step-started", "step-completed", "step-failed"})
# Reports of work. They are too many to audit, and Kafka has them.
TRAFFIC = STEPS | {
    "step-abandoned",
    "uow-checked-out",
    "scratch-written",
    "uow-completed",
    "utterance",
    "conversation-turn",
    "recall-feedback",
}
# An engine passes on what a person answered in the engine's own interface.
_OF_ENGINES = TRAFFIC | {"decision-made", "cache-invalidated"}
_OF_USERS = _OF_ENGINES | {
    *("rule-saved", "rule-edited", "rule-deleted", "rule-restored"),
    *("insight-applied", "insight-dismissed"),
    *("procedure-saved", "procedure-deleted", "shortcut-deleted"),
    *("procedure-published", "procedure-withdrawn", "procedure-voted"),
    *("playbook-rolled-back", "bullet-deleted"),
}
_SENDS = {"engine": _OF_ENGINES, "user": _OF_USERS}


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
    if who.scope != "user":
        return
    who.check_user(id_text(fields.get("user_id")))
    insights = fields.get("insights")
    parts = [fields, *(insights if isinstance(insights, list) else ())]
    who.check_actors(id_text(part.get("actor_id")) for part in parts if isinstance(part, dict))
    if fields.get("remediation"):
        raise Forbidden("remediation: it quarantines a role's memory, which a user's key may not")
