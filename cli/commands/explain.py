"""`habitus explain`."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Annotated

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.explain_entry import explain_entry
from habitus.cli.memory_text import show
from habitus.cli.printing import print_json
from habitus.cli.rules import text as rule_text
from habitus.cli.rules.files import good_events
from habitus.cli.rules.options import Owner, checked_id
from habitus.engine.simulator import Simulator
from habitus.memory.rules.commands import first_among
from habitus.memory.rules.explain import (
    NOT_FINAL,
    approvals_of,
    explain_step,
    show_later,
    why_unanswered,
)
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import HabitusError, Refusal
from habitus.schemas.settings import Settings, from_environment
from habitus.schemas.steps import StepEvent

app = typer.Typer()

_OF_ONE_STEP = ("type", "tenant", "user_id", "event_id")


@app.command()
def explain(
    name: Annotated[
        str,
        typer.Argument(metavar="ID", callback=checked_id, help="A step event's id, or a key."),
    ],
    role: Annotated[str | None, typer.Option(help="Explain this role's entry instead.")] = None,
    events: Annotated[
        str | None, typer.Option(metavar="FILE", help="Find it in a file, with no services.")
    ] = None,
    user: Owner = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Say why an event got its answer or, with --role, who taught a memory entry."""
    if role is not None:
        if events is not None:
            raise HabitusError("--role reads the running stack, so it cannot go with --events")
        explain_entry(tenant, role, name, as_json)
        return
    if events is not None:
        told = _from_file(events, name, user)
    else:
        from habitus.service import explain as explaining

        told = connected(tenant, lambda session: explaining.explain_event(session, name, user))
    if as_json:
        print_json(told)
    else:
        show(rule_text.explanation(told))


def _from_file(path: str, event_id: str, user_id: str | None) -> Json:
    simulator = Simulator(from_environment(Settings))
    played = ((one, _outputs(simulator, one)) for one in good_events(path, simulator.policy))
    for event, outputs in played:
        if event.id != event_id or user_id not in (None, event.user_id):
            continue
        if isinstance(event, StepEvent) and event.observed:
            raise HabitusError(why_unanswered(event))
        if command := first_among(outputs, event):
            assert isinstance(event, StepEvent)
            told = simulator.read(event.tenant, partial(explain_step, event=event, command=command))
            if command["verdict"] in NOT_FINAL:
                following = chain(outputs, (one for _, caused in played for one in caused))
                told["later_commands"] = _later_commands(command, following)
            if approvals := simulator.read(event.tenant, partial(approvals_of, event=event)):
                told["approvals"] = approvals
            return told
    raise HabitusError(f"{path} has no valid step event {event_id}")


def _outputs(simulator: Simulator, event: Event) -> list[Json]:
    with suppress(Refusal):
        return simulator.apply(event)
    return []


def _later_commands(first: Json, outputs: Iterable[Json]) -> list[Json]:
    found = []
    for output in outputs:
        if output is not first and all(output.get(name) == first[name] for name in _OF_ONE_STEP):
            found.append(show_later(output))
            if output["verdict"] not in NOT_FINAL:
                break
    return found
