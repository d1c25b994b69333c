"""The subcommands of `habitus rules` that change nothing."""

from collections.abc import Callable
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
    RuleId,
    checked_id,
    listed,
    owner_of,
)
from habitus.memory.rules import queries, reports
from habitus.memory.rules.insights.offers import InsightStatus
from habitus.memory.rules.records import VERSIONS
from habitus.memory.rules.types import RULE_TYPES
from habitus.schemas.errors import HabitusError
from habitus.schemas.rules import Origin, RuleStatus
from habitus.service.rules import now
from habitus.service.session import Session

app = typer.Typer()


@app.command("list")
def list_rules(
    user: AnyUser = None,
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
    """List rules, in the order in which they are tried."""
    if rule_type not in (None, *RULE_TYPES):
        raise HabitusError(f"--type: not one of {', '.join(RULE_TYPES)}")
    wanted = queries.RuleFilter(status, rule_type, created_from, agent, step, text)
    query = partial(queries.list_rules, user_id=user, wanted=wanted)
    if found := listed(tenant, query, limit, offset, as_json):
        show(rule_text.rule_table(found))


@app.command("show")
def show_rule(
    rule_id: RuleId,
    user: Owner = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Show one rule, with its counts and conflicts."""
    rule = _about_rule(tenant, user, rule_id, partial(queries.get_rule, now=now()))
    if as_json:
        print_json(rule)
    else:
        show(rule_text.as_yaml({k: v for k, v in rule.items() if v is not None}).splitlines())


@app.command()
def history(
    rule_id: RuleId,
    user: Owner = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List a rule's versions, newest first."""
    versions = _about_rule(tenant, user, rule_id, queries.rule_versions)
    if as_json:
        print_json(versions)
    else:
        show(rule_text.version_table(versions))


@app.command()
def impact(
    rule_id: Annotated[
        str | None, typer.Argument(callback=checked_id, help="Default: all of --user's rules.")
    ] = None,
    user: Owner = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Report what a rule, or all of a user's rules, have done and saved."""
    if rule_id is not None:
        report = _about_rule(tenant, user, rule_id, partial(reports.rule_impact, now=now()))
    elif user is not None:
        report = connected(tenant, lambda s: s.read(lambda r: reports.user_impact(r, user, now())))
    else:
        raise HabitusError("name a rule, or a user with --user")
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


def _about_rule(tenant: str, user: str | None, rule_id: str, query: Callable[..., Any]) -> Any:
    async def work(session: Session) -> Any:
        owner = await owner_of(session, user, VERSIONS, "rule", group=rule_id)
        return await session.read(lambda reader: query(reader, owner, rule_id))

    return connected(tenant, work)
