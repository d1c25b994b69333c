"""The subcommands of `habitus rules` that change one thing."""

import shlex
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Literal

import orjson
import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import show
from habitus.cli.printing import print_json
from habitus.cli.rules import text as rule_text
from habitus.cli.rules.files import read_rules
from habitus.cli.rules.options import (
    Owner,
    RoleOption,
    RuleId,
    ScopeOption,
    User,
    book_with,
    checked_id,
    owned,
    owner_of,
    shared_book,
    value_of,
)
from habitus.memory.rules import queries
from habitus.memory.rules.insights.offers import INSIGHTS
from habitus.memory.rules.types import RequireApproval
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.schemas.parsing import clean_text
from habitus.schemas.rules import ADMIN, Scope
from habitus.schemas.settings import Settings, from_environment
from habitus.service import rules as ruling
from habitus.service.session import Session

app = typer.Typer()

_LISTS = (*RequireApproval.PEOPLE, "show")
InsightId = Annotated[str, typer.Argument(callback=checked_id, help="Such as cache:fetch.")]


@app.command()
def create(
    file: Annotated[str, typer.Argument(help="One rule as YAML or JSON; - is standard input.")],
    user: User = None,
    scope: ScopeOption = None,
    role: RoleOption = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Save a rule. It replaces the one with its id."""
    rules = read_rules(file, from_environment(Settings), shared_book(scope, role), user)
    if len(rules) != 1:
        raise HabitusError(f"{file} holds {len(rules)} rules: use `habitus rules import`")
    book, rule = owned(rules[0].book), rules[0].rule
    _report(connected(tenant, lambda s: ruling.save_rule(s, book, rule, user or ADMIN)), as_json)


@app.command()
def edit(
    rule_id: RuleId,
    settings: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH=VALUE...", help="Such as action.params.max_attempts=5; null removes."
        ),
    ],
    user: Owner = None,
    scope: ScopeOption = None,
    role: RoleOption = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Change parts of a rule."""
    write = partial(ruling.edit_rule, changes=patch(settings))
    _change(tenant, rule_id, user, scope, role, write, as_json)


def patch(settings: list[str]) -> Json:
    changes: Json = {}
    for setting in settings:
        path, equals, text = clean_text(setting).partition("=")
        *parents, last = keys = path.split(".")
        if not equals or "" in keys:
            raise HabitusError(f"{setting}: expected PATH=VALUE, such as priority=200")
        place = changes
        for key in parents:
            if not isinstance(place := place.setdefault(key, {}), dict):
                raise HabitusError(f"{setting}: {key} is already set as a whole")
        place[last] = value_of(text)
        if last in _LISTS and parents in ([], ["action", "params"]) and type(place[last]) is str:
            entries = orjson.dumps([entry.strip() for entry in text.split(",")]).decode()
            example = shlex.quote(f"action.params.{last}={entries}")
            raise HabitusError(f"{path}: takes a list, such as {example}")
    return changes


def _add_change(name: str, help: str, write: Callable[..., Awaitable[Json]]) -> None:
    @app.command(name, help=help)
    def change(
        rule_id: RuleId,
        user: Owner = None,
        scope: ScopeOption = None,
        role: RoleOption = None,
        as_json: JsonOption = False,
        tenant: TenantOption = "default",
    ) -> None:
        _change(tenant, rule_id, user, scope, role, write, as_json)


for _name, _status, _help in (
    ("enable", "active", "Switch a rule on."),
    ("disable", "inactive", "Switch a rule off."),
    ("shadow", "shadow", "Let a rule only report what it would do."),
):
    _add_change(_name, _help, partial(ruling.edit_rule, changes={"status": _status}))
_add_change("delete", "Delete a rule. For 30 days `rollback` brings it back.", ruling.delete_rule)


@app.command()
def rollback(
    rule_id: RuleId,
    version: Annotated[int, typer.Argument(min=1, max=2**53, help="From `history`.")],
    user: Owner = None,
    scope: ScopeOption = None,
    role: RoleOption = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Save an earlier version of a rule again."""
    write = partial(ruling.restore_rule, version=version)
    _change(tenant, rule_id, user, scope, role, write, as_json)


@app.command()
def apply_insight(
    insight_id: InsightId,
    user: Owner = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Create the rule that an insight proposes."""

    async def work(session: Session) -> Json:
        owner = await owner_of(session, user, INSIGHTS, "insight", key=insight_id)
        return await ruling.apply_insight(session, owner, insight_id)

    _report(connected(tenant, work), as_json)


@app.command()
def dismiss_insight(
    insight_id: InsightId, user: Owner = None, tenant: TenantOption = "default"
) -> None:
    """Take an insight off the list."""

    async def work(session: Session) -> None:
        owner = await owner_of(session, user, INSIGHTS, "insight", key=insight_id)
        await ruling.dismiss_insight(session, owner, insight_id)

    connected(tenant, work)


@app.command()
def shadow_mode(
    switch: Annotated[Literal["on", "off"] | None, typer.Argument(help="Default: show it.")] = None,
    tenant: TenantOption = "default",
) -> None:
    """Put all of the tenant's rules in shadow, or take them out."""

    async def work(session: Session) -> bool:
        if switch is not None:
            await ruling.set_shadow_mode(session, switch == "on")
        return await session.read(queries.shadow_mode)

    print("on" if connected(tenant, work) else "off")


def _change(
    tenant: str,
    rule_id: str,
    user: str | None,
    scope: Scope | None,
    role: str | None,
    write: Callable[..., Awaitable[Json]],
    as_json: bool,
) -> None:
    async def work(session: Session) -> Json:
        book = await book_with(session, rule_id, user, scope, role)
        return await write(session, book, rule_id, author=user or ADMIN)

    _report(connected(tenant, work), as_json)


def _report(rule: Json, as_json: bool) -> None:
    if as_json:
        print_json(rule)
        return
    state = "deleted" if rule.get("change") == "deleted" else rule["status"]
    conflicts = (rule_text.conflict(rule["id"], found) for found in rule["conflicts"])
    whose = "" if rule["scope"] == "user" else f" ({rule_text.scope_of(rule)})"
    show([f"Rule {rule['id']}{whose}, version {rule['version']}: {state}.", *conflicts])
