"""`habitus memory`."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.explain_entry import explain_entry
from habitus.cli.memory_text import fact, show, table
from habitus.cli.printing import print_json, say
from habitus.cli.rules.options import Limit, Offset, checked_id, listed
from habitus.memory.roles import queries
from habitus.memory.roles.shown import PatternStatus, ShownEntry, ShownPattern
from habitus.schemas import roles as events
from habitus.schemas.envelope import Json, RoleEvent

app = typer.Typer(name="memory", help="See and govern what roles remember.", no_args_is_help=False)

_ENTRY_COLUMNS = ("HOLDER", "CONFIDENCE", "LAST USED", "STATE", "MEMORY")


Role = Annotated[str, typer.Argument(callback=checked_id, help="The role's id.")]
Key = Annotated[str, typer.Argument(callback=checked_id, help="Such as 'path:read > pay'.")]
Uow = Annotated[str, typer.Argument(callback=checked_id, help="The UOW's id.")]
Actor = Annotated[str | None, typer.Option(callback=checked_id, help="This actor's playbook.")]
User = Annotated[str | None, typer.Option(callback=checked_id, help="Whose, if UOWs share an id.")]
Digest = Annotated[str | None, typer.Option(callback=checked_id, help="One value, from `explain`.")]


@app.command()
def roles(
    limit: Limit = 100,
    offset: Offset = 0,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List the roles that remember anything."""
    if found := listed(tenant, queries.roles, limit, offset, as_json):
        rows = [
            (r.role_id, r.blueprint_entries, r.personal_entries, r.patterns, r.archived_entries)
            for r in found
        ]
        show(table(("ROLE", "BLUEPRINT", "PERSONAL", "PATTERNS", "ARCHIVED"), rows))


@app.command("show")
def show_memory(
    role: Role,
    actor: Actor = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Default: as at checkout.")] = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Show what a checkout would show an actor or, with no --actor, a newcomer."""
    found = connected(tenant, lambda s: s.read(lambda r: queries.memory(r, role, actor, limit)))
    rows = [
        (shown["context_type"], f"{shown['confidence_score']:.2f}", fact(key, shown["value"]))
        for key, shown in found.items()
    ]
    if as_json:
        print_json(found)
    elif rows:
        show(table(("FROM", "CONFIDENCE", "MEMORY"), rows))
    else:
        say("Nothing would be shown. `habitus memory patterns ROLE` lists what is being learned.")


@app.command("list")
def list_entries(
    role: Role,
    actor: Actor = None,
    blueprint: Annotated[bool, typer.Option("--blueprint", help="Only the blueprint.")] = False,
    limit: Limit = 100,
    offset: Offset = 0,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List a role's entries, toxic ones too."""
    query = partial(queries.entries, role_id=role, actor_id=actor, blueprint=blueprint)
    if found := listed(tenant, query, limit, offset, as_json):
        show(table(_ENTRY_COLUMNS, map(_entry, found)))


@app.command()
def patterns(
    role: Role,
    status: Annotated[PatternStatus | None, typer.Option(help="Only these.")] = None,
    limit: Limit = 100,
    offset: Offset = 0,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List a role's patterns, the furthest toward promotion first."""
    query = partial(queries.patterns, role_id=role, status=status)
    if found := listed(tenant, query, limit, offset, as_json):
        show(table(("STATUS", "PROGRESS", "ACTORS", "EXECUTIONS", "PATTERN"), map(_pattern, found)))


@app.command()
def archive(
    role: Role,
    actor: Actor = None,
    limit: Limit = 100,
    offset: Offset = 0,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List the entries that have decayed."""
    query = partial(queries.archive, role_id=role, actor_id=actor)
    if found := listed(tenant, query, limit, offset, as_json):
        show(table(_ENTRY_COLUMNS, map(_entry, found)))


@app.command()
def explain(
    role: Role,
    key: Key,
    digest: Digest = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Show who taught a key, and what a quarantine would take along."""
    explain_entry(tenant, role, key, as_json, digest)


def _add_verdict(name: str, event: type[RoleEvent], summary: str) -> None:
    @app.command(name, help=summary)
    def verdict(
        role: Role,
        key: Key,
        digest: Digest = None,
        as_json: JsonOption = False,
        tenant: TenantOption = "default",
    ) -> None:
        _govern(tenant, event, role, as_json, key=key, digest=digest)


_add_verdict("approve", events.PromotionApproved, "Let a held pattern into the blueprint.")
_add_verdict("reject", events.PromotionRejected, "Keep a held pattern out of the blueprint.")
_add_verdict(
    "quarantine", events.MemoryQuarantined, "Hide a key, or one value, and all that came from it."
)
_add_verdict(
    "release",
    events.MemoryReleased,
    "Lift the quarantine of a key, or of one value, and of what was quarantined only through it.",
)


@app.command()
def restore(
    role: Role,
    key: Key,
    actor: Actor = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Bring back an archived entry: an actor's or, with no --actor, the blueprint's."""
    _govern(tenant, events.MemoryRestored, role, as_json, key=key, actor_id=actor)


@app.command()
def flag(
    uow: Uow, user: User = None, as_json: JsonOption = False, tenant: TenantOption = "default"
) -> None:
    """Say that an ended UOW was wrong: quarantine what it used and what it taught."""
    from habitus.service import roles as governing

    _report(connected(tenant, lambda session: governing.flag(session, uow, user)), as_json)


@app.command()
def notes(uow: Uow, user: User = None, tenant: TenantOption = "default") -> None:
    """Print, as JSON, the scratch notes that were archived with an ended UOW."""
    from habitus.service import roles as governing

    print_json(connected(tenant, lambda session: governing.archived_notes(session, uow, user)))


def _entry(entry: ShownEntry) -> Sequence[Any]:
    state = "archived" if entry.archived_at else "quarantined" if entry.is_toxic else "in use"
    score, used = f"{entry.confidence_score:.2f}", entry.last_accessed_at[:10]
    return entry.context_id, score, used, state, fact(entry.key, entry.value)


def _pattern(pattern: ShownPattern) -> Sequence[Any]:
    counts = (f"{pattern.progress:.0%}", pattern.actors, pattern.executions)
    return pattern.status, *counts, fact(pattern.key, pattern.value)


def _govern(
    tenant: str, event: type[RoleEvent], role: str, as_json: bool, **fields: str | None
) -> None:
    from habitus.service import roles as governing

    _report(connected(tenant, lambda s: governing.govern(s, event, role, **fields)), as_json)


def _report(outputs: list[Json], as_json: bool) -> None:
    rows = [
        (o["change"], o["role_id"], o["context_id"], fact(o["key"], o["value"]))
        if o["type"] == "memory-changed"
        else (o["change"], "", o["user_id"], f"own rule {o['rule']['id']}")
        for o in outputs
        if o["type"] in ("memory-changed", "rule-changed")
    ]
    if as_json:
        print_json(outputs)
    elif rows:
        show(table(("CHANGE", "ROLE", "HOLDER", "MEMORY"), rows))
    else:
        say("Done. No entry changed.")
