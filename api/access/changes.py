"""What the audit trail says of an event: its type and the ids that it names, never its content."""

from habitus.api.access.events import STEPS, TRAFFIC, id_text, type_of
from habitus.schemas.access import Principal
from habitus.schemas.catalog import EVENT_TYPES
from habitus.schemas.envelope import Event, Json, RoleEvent
from habitus.schemas.erasure import UserErased
from habitus.schemas.outputs import RuleChanged
from habitus.storage.audit import Entry

_UNAUDITED = TRAFFIC | {"recall-served"}
_UNAUDITED_OF_MODELS = STEPS | {"uow-checked-out", "recall-served"}
_NAMING = (
    *("role_id", "key", "digest", "rule_id", "insight_id", "request_id", "bullet_id", "name"),
    *("recall_id", "uow_id", "version", "choice", "enabled"),
)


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
    nobodys = issubclass(EVENT_TYPES[action], RoleEvent) or action == "shadow-mode-set"
    return Entry(
        tenant=tenant,
        action=action,
        target=_target(fields, EVENT_TYPES[action]),
        user_id=None if nobodys else id_text(fields.get("user_id")),
        event_id=id_text(fields.get("id")),
    )


def target_in(outputs: list[Json]) -> str | None:
    """A rule that is saved without an id is given one."""
    changed = (output for output in outputs if output["type"] == RuleChanged.TYPE)
    return next((f"rule_id={output['rule']['id']}" for output in changed), None)


def _target(fields: Json, model: type[Event]) -> str:
    named = {name: fields.get(name) for name in _NAMING if name in model.model_fields}
    for part, label, field in (("rule", "rule_id", "id"), ("procedure", "name", "name")):
        if part in model.model_fields and isinstance(whole := fields.get(part), dict):
            named[label] = whole.get(field)
    return " ".join(
        f"{name}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in named.items()
        if isinstance(value, str | int)
    )
