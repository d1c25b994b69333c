"""`habitus backtest`."""

from typing import Annotated

import typer

from habitus.cli.connection import JsonOption, connected
from habitus.cli.memory_text import show
from habitus.cli.printing import print_json
from habitus.cli.rules import text as rule_text
from habitus.cli.rules.files import good_events, read_rules
from habitus.cli.rules.options import AnyUser, RoleOption, ScopeOption, shared_book
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import Settings, from_environment
from habitus.schemas.steps import StepEvent
from habitus.service.backtest import Backtest
from habitus.service.importers.files import label
from habitus.service.traces.history import as_they_ran

app = typer.Typer()


@app.command()
def backtest(
    rules: Annotated[str, typer.Argument(help="A YAML or JSON file of the rules to try.")],
    since: Annotated[
        str | None, typer.Option(help="Logged events since a time, or a span such as 24h.")
    ] = None,
    events: Annotated[
        str | None, typer.Option(metavar="FILE", help="Events from a file, with no services.")
    ] = None,
    user: AnyUser = None,
    scope: ScopeOption = None,
    role: RoleOption = None,
    limit: Annotated[int, typer.Option(min=0, help="Differences to list.")] = 10,
    as_json: JsonOption = False,
    tenant: Annotated[
        str | None,
        typer.Option(envvar="HABITUS_TENANT", help="Default: `default`, or all that a file has."),
    ] = None,
) -> None:
    """Play past events with and without some rules, and report the answers that would differ."""
    if (since is None) == (events is None):
        raise HabitusError("give either --since or --events")
    settings = from_environment(Settings)
    change = [one.rule for one in read_rules(rules, settings, shared_book(scope, role))]
    if events is not None:
        trial, has_steps = Backtest(change, settings, user_id=user, listed=limit), False
        for event in as_they_ran(good_events(events, settings)):
            if tenant in (None, event.tenant):
                trial.play(event)
                has_steps |= isinstance(event, StepEvent) and user in (None, event.user_id)
        if not has_steps:
            raise HabitusError(f"{label(events)} holds no step events{_whose(tenant, user)}")
        report = trial.report()
    else:
        from habitus.service import explain, rule_plans

        report = connected(
            "default" if tenant is None else tenant,
            lambda session: explain.try_change(
                session, change, since or "", user, listed=limit, most_bytes=rule_plans.MOST_BYTES
            ),
        )
    if as_json:
        print_json(report)
    else:
        show(rule_text.backtest(report))


def _whose(tenant: str | None, user: str | None) -> str:
    named = {"user": user, "tenant": tenant}
    return "".join(f" of the {kind} {name!r}" for kind, name in named.items() if name is not None)
