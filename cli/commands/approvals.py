"""`habitus approvals`."""

import sys
from functools import partial
from typing import Annotated, Any

import typer

from habitus.cli.approvals_text import describe_answers, describe_guard, describe_quorum, exact
from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import printable, show, table
from habitus.cli.rules.options import AnyUser, Limit, Offset, checked_id, listed
from habitus.memory.rules.approvals import wording
from habitus.memory.rules.approvals.queries import ApprovalFilter, list_approvals
from habitus.memory.rules.approvals.records import Outcome
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.service import approval_exports
from habitus.service.approval_exports import Format
from habitus.service.explain import parse_since, parse_until
from habitus.service.rules import now
from habitus.service.session import Session

app = typer.Typer()

_HEADER = ("ASKED", "USER", "STEP", "RULE", "OUTCOME", "THEN", "APPROVERS", "ANSWERS")
_SPAN = "a time, or a span: 7d."


@app.command()
def approvals(
    user: AnyUser = None,
    person: Annotated[str | None, typer.Option(callback=checked_id, help="Who was asked.")] = None,
    rule: Annotated[str | None, typer.Option(callback=checked_id, help="The guard's id.")] = None,
    outcome: Annotated[Outcome | None, typer.Option(help="How it ended.")] = None,
    text: Annotated[
        str | None, typer.Option(callback=checked_id, help="In names, ids and comments.")
    ] = None,
    since: Annotated[str | None, typer.Option(help=f"Asked from then on: {_SPAN}")] = None,
    until: Annotated[
        str | None, typer.Option(help=f"Asked through that day, or before {_SPAN}")
    ] = None,
    export: Annotated[
        Format | None, typer.Option(help="Print all that are found, and not one page.")
    ] = None,
    limit: Limit = 100,
    offset: Offset = 0,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Search or export the record of approvals, newest first."""
    wanted = ApprovalFilter(
        user_id=user,
        person=person,
        rule_id=rule,
        outcome=outcome,
        text=text,
        since=None if since is None else parse_since(since, now()),
        until=None if until is None else parse_until(until, now()),
    )
    if export is not None:
        if as_json or offset or limit != 100:
            raise HabitusError("--export: does not go with --json, --limit or --offset")
        connected(tenant, partial(_export, wanted=wanted, form=export))
    elif found := listed(tenant, partial(list_approvals, wanted=wanted), limit, offset, as_json):
        show(table(_HEADER, map(_row, found)))


async def _export(session: Session, wanted: ApprovalFilter, form: Format) -> None:
    async for part in approval_exports.export(session, wanted, form):
        if sys.stdout.isatty():
            part = "\n".join(
                map(printable, part.decode("utf-8-sig").replace("\r\n", "\n").split("\n"))
            ).encode()
        sys.stdout.buffer.write(part)


def _row(approval: Json) -> tuple[Any, ...]:
    rule, approving = approval["rule"], approval["approved_by_rule"]
    answers = [f"the rule {approving['id']}"] if approving else describe_answers(approval)
    why = wording.undecided(approval)
    cells = (
        approval["asked_at"][:16],
        approval["user_id"] or "(erased)",
        approval["step_name"],
        "; ".join(filter(None, [rule and describe_guard(rule), why])),
        approval["outcome"],
        approval["step_ended"] or "-",
        "" if approving else describe_quorum(approval),
    )
    return *map(exact, cells), "; ".join(answers)
