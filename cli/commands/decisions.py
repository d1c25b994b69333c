"""`habitus decisions`."""

import re
from functools import partial
from typing import Annotated, Any

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import show, table
from habitus.cli.printing import print_json
from habitus.cli.rules.options import (
    AnyUser,
    Limit,
    Offset,
    Owner,
    checked_id,
    list_by_default,
    listed,
    owner_of,
    value_of,
)
from habitus.memory.rules.queries import list_questions
from habitus.memory.rules.questions import QUESTIONS
from habitus.schemas.envelope import Json, label_text
from habitus.schemas.errors import HabitusError
from habitus.service import rules
from habitus.service.session import Session

app = typer.Typer(name="decisions", help="List and answer open questions.")

_COMPARISON = re.compile(
    r"\s*([^<>=!\s]+)\s*(<=|>=|==|!=|<|>|\sin\s|\scontains\s)\s*([^<>=\s].*?)\s*", re.DOTALL
)


@app.command("list")
def list_decisions(
    user: AnyUser = None,
    limit: Limit = 100,
    offset: Offset = 0,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List the open questions, oldest first."""
    if found := listed(tenant, partial(list_questions, user_id=user), limit, offset, as_json):
        show(table(("USER", "ID", "ASKED", "WAITING", "CHOICES", "QUESTION"), map(_row, found)))


list_by_default(app, list_decisions)


@app.command()
def answer(
    request_id: Annotated[str, typer.Argument(callback=checked_id, help="As listed.")],
    choice: Annotated[str, typer.Argument(callback=checked_id, help="One of its choices.")],
    remember: Annotated[
        bool | None, typer.Option(help="Default: yes for an empty field, or with --when.")
    ] = None,
    when: Annotated[
        str | None, typer.Option(help="Approve by rule from now on if, say, 'amount < 50'.")
    ] = None,
    step_pattern: Annotated[
        str | None, typer.Option(callback=checked_id, help="Remember it for all these steps.")
    ] = None,
    user: Owner = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Answer a question, which releases the steps that wait for it."""
    fields: Json = {"choice": choice, "remember": remember, "step_pattern": step_pattern}
    if when is not None:
        fields |= {"when": condition(when), "remember": remember is not False}

    async def work(session: Session) -> list[Json]:
        owner = await owner_of(session, user, QUESTIONS, "open question", key=request_id)
        return await rules.answer(session, owner, request_id, **fields)

    caused = connected(tenant, work)
    if as_json:
        print_json(caused)
    else:
        show([line for output in caused if (line := _effect(output))] or ["No step was waiting."])


def condition(text: str) -> Any:
    """A data pattern, from JSON or from a comparison."""
    if isinstance(pattern := value_of(text), dict):
        return pattern
    if parts := _COMPARISON.fullmatch(str(pattern)):
        return {"field": parts[1], "operator": parts[2].strip(), "value": value_of(parts[3])}
    raise HabitusError("--when: give a comparison such as 'amount < 50', or a data pattern as JSON")


def _row(question: Json) -> tuple[Any, ...]:
    title = question["title"]
    if question["bound_value"] is not None:
        title += f" ({question['bound_by']}: {label_text(question['bound_value'])})"
    return (
        question["user_id"],
        question["request_id"],
        question["asked_at"][:16],
        question["waiting_steps"],
        "/".join(option["id"] for option in question["options"]),
        title,
    )


def _effect(output: Json) -> str | None:
    match output["type"]:
        case "rule-command":
            return f"Step {output['step_id']} of {output['uow_id']}: {output['verdict']}"
        case "rule-changed":
            return f"Rule {output['rule']['id']} {output['change']}: {output['rule']['name']}"
        case "decision-request":
            return f"Next question, {output['request_id']}: {output['title']}"
    return output.get("message")
