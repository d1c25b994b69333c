"""`habitus decisions`."""

import re
from functools import partial
from typing import Annotated, Any

import typer

from habitus.cli.approvals_text import details, exact, show_with_details
from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import show, table
from habitus.cli.printing import print_json
from habitus.cli.rules.options import (
    AnyUser,
    Limit,
    Offset,
    Owner,
    checked_id,
    checked_user,
    list_by_default,
    listed,
    owner_of,
    value_of,
)
from habitus.memory.rules.approvals import queries
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS
from habitus.memory.rules.approvals.wording import listing
from habitus.memory.rules.queries import list_questions
from habitus.memory.rules.questions import QUESTIONS
from habitus.schemas.envelope import Json, label_text
from habitus.schemas.errors import HabitusError, Refusal
from habitus.service import approvals
from habitus.service.approvals import Answered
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
        header = ("USER", "ID", "ASKED", "WAITING", "CHOICES", "QUESTION")
        show_with_details(table(header, map(_row, found)), map(details, found))


list_by_default(app, list_decisions)


@app.command()
def inbox(
    person: Annotated[str, typer.Argument(callback=checked_user, help="The approver.")],
    limit: Limit = 100,
    offset: Offset = 0,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """List the open approvals, of any user, that this person may answer, oldest first."""
    if found := listed(tenant, partial(queries.inbox, person=person), limit, offset, as_json):
        rows = ((x["user_id"], x["request_id"], x["asked_at"][:16], x["title"]) for x in found)
        lines = table(("USER", "ID", "ASKED", "QUESTION"), ([*map(exact, row)] for row in rows))
        show_with_details(lines, map(details, found))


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
    person: Annotated[
        str | None,
        typer.Option("--as", callback=checked_user, help="Who decides. Default: the step's user."),
    ] = None,
    comment: Annotated[str | None, typer.Option(help="For the record of the approval.")] = None,
    user: Owner = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Answer a question, which releases the steps that wait for it."""
    fields: Json = {"choice": choice, "remember": remember, "step_pattern": step_pattern}
    fields |= {"decided_by": person, "comment": comment}
    if when is not None:
        fields |= {"when": condition(when), "remember": remember is not False}

    async def work(session: Session) -> Answered:
        owner = await _owner(session, user, request_id)
        try:
            return await approvals.answer(session, owner, request_id, **fields)
        except Refusal as refusal:
            if refusal.reason == "forbidden" and person is None:
                await _ask_for_a_name(session, owner, request_id)
            raise

    answered = connected(tenant, work)
    if answered.result == "late":
        raise Refusal("unknown_request", exact(answered.message))
    if as_json:
        print_json(answered.outputs)
        return
    lines = [line for output in answered.outputs if (line := _effect(output))]
    if answered.approval and answered.approval["rule"]:
        lines.insert(0, exact(answered.message))
    show(lines or ["No step was waiting."])


async def _owner(session: Session, user: str | None, request_id: str) -> str:
    """Of a closed approval too, so that a late answer is told who closed it."""
    if user is None and not await session.read(lambda r: r.rows(QUESTIONS, key=request_id)):
        return await owner_of(session, None, APPROVAL_RECORDS, "open question", group=request_id)
    return await owner_of(session, user, QUESTIONS, "open question", key=request_id)


async def _ask_for_a_name(session: Session, owner: str, request_id: str) -> None:
    if approval := await session.read(lambda r: queries.approval_asked_by(r, owner, request_id)):
        people = exact(listing(approval.asked, "or") or "nobody")
        raise Refusal("forbidden", f"say who decides with --as: {people} may answer")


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
        exact(question["user_id"]),
        question["request_id"],
        question["asked_at"][:16],
        question["waiting_steps"],
        "/".join(option["id"] for option in question["options"]),
        exact(title),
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
