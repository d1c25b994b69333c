"""The subcommands of `habitus rules` that change nothing."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import show, table
from habitus.cli.printing import print_json
from habitus.cli.rules import text as rule_text
from habitus.cli.rules.options import (
    AnyUser,
    Limit,
    Offset,
    Owner,
    RoleOption,
    RuleId,
    ScopeOption,
    book_with,
    checked_id,
    listed,
    named_book,
    shared_book,
)
from habitus.memory.kernel.context import Reader
from habitus.memory.rules import queries, reports
from habitus.memory.rules.insights.offers import InsightStatus
from habitus.memory.rules.rulebooks import Rulebook
from habitus.memory.rules.types import RULE_TYPES
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.schemas.rules import Origin, RuleStatus, Scope
from habitus.service.rules import now
from habitus.service.session import Session

app = typer.Typer()


@app.command("list")
def list_rules(
    user: AnyUser = None,
    scope: ScopeOption = None,
    role: RoleOption = None,
    status: RuleStatus | None = None,
    rule_type: Annotated[str | None, typer.Option("--type", help="Such as auto_retry.")] = None,
    created_from: Origin | None = None,
    agent: Annotated[str | None, typer.Option(help="Only those for this agent.")] = None,
    step: Annotated[
        str | None, typer.Option(callback=checked_id, help="Only those that fit this step name.")
    ] = None,
    text: Annotated[str | None, typer.Option(help="In the id, name or description.")] = None,
    limit: Limit = 100,
    offset: Offset = 0,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List rules, in the order in which they are tried.

    A user's rules for a --step have the shared rules among them.
    """
    if rule_type not in (None, *RULE_TYPES):
        raise HabitusError(f"--type: not one of {', '.join(RULE_TYPES)}")
    wanted = queries.RuleFilter(status, rule_type, created_from, agent, step, text)
    whose: Rulebook | None
    if scope == "role" and role is None:  # of every role
        whose, with_shared, wanted = Rulebook.shared(), True, replace(wanted, scope=scope)
    elif book := shared_book(scope, role):
        whose, with_shared = book, False
    else:
        whose = Rulebook.of(user) if user else None
        with_shared = scope is None and (user is None or step is not None)
    query = partial(queries.list_rules, user_id=whose, wanted=wanted, with_shared=with_shared)
    if found := listed(tenant, query, limit, offset, as_json):
        show(rule_text.rule_table(found))


@app.command("show")
def show_rule(
    rule_id: RuleId,
    user: Owner = None,
    scope: ScopeOption = None,
    role: RoleOption = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Show one rule, with its counts and conflicts."""
    rule = _about_rule(tenant, rule_id, user, scope, role, partial(queries.get_rule, now=now()))
    if as_json:
        print_json(rule)
    else:
        given = {k: v for k, v in rule.items() if v not in (None, "")}
        show(rule_text.as_yaml(rule_text.fitting(rule, given)).splitlines())


@app.command()
def history(
    rule_id: RuleId,
    user: Owner = None,
    scope: ScopeOption = None,
    role: RoleOption = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List a rule's versions, newest first."""
    versions = _about_rule(tenant, rule_id, user, scope, role, queries.rule_versions)
    if as_json:
        print_json(versions)
    else:
        show(rule_text.version_table(versions))


@app.command()
def impact(
    rule_id: Annotated[
        str | None,
        typer.Argument(
            callback=checked_id, help="Default: all of a user's, a role's or the tenant's."
        ),
    ] = None,
    user: Owner = None,
    scope: ScopeOption = None,
    role: RoleOption = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Report what a rule, or all of one owner's rules, have done and saved."""
    if rule_id is not None:
        rule, report = _about_rule(tenant, rule_id, user, scope, role, _with_impact)
        report = report if as_json else rule_text.fitting(rule, report)
    elif user or scope or role:
        book = named_book(user, scope, role)
        report = connected(tenant, lambda s: s.read(lambda r: reports.user_impact(r, book, now())))
    else:
        raise HabitusError("name a rule, or a user with --user, or --role ID or --scope tenant")
    if as_json:
        print_json(report)
    else:
        show(rule_text.impact(report))


@app.command()
def insights(
    user: AnyUser = None,
    status: InsightStatus = "open",
    limit: Limit = 100,
    offset: Offset = 0,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List the rules that habitus proposes."""
    query = partial(queries.list_insights, user_id=user, status=status)
    if found := listed(tenant, query, limit, offset, as_json):
        rows = [(i["user_id"], i["id"], f"{i['title']}. {i['description']}") for i in found]
        show(table(("USER", "ID", "PROPOSAL"), rows))


def _with_impact(reader: Reader, book: Rulebook, rule_id: str) -> tuple[Json, Json]:
    about = reader, book, rule_id, now()
    return queries.get_rule(*about), reports.rule_impact(*about)


def _about_rule(
    tenant: str,
    rule_id: str,
    user: str | None,
    scope: Scope | None,
    role: str | None,
    query: Callable[..., Any],
) -> Any:
    async def work(session: Session) -> Any:
        book = await book_with(session, rule_id, user, scope, role)
        return await session.read(lambda reader: query(reader, book, rule_id))

    return connected(tenant, work)
