"""The record of approvals as a file of any length. Each page is read by itself."""

from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial
from typing import Literal

import orjson

from habitus.memory.rules.approvals.queries import ApprovalFilter, list_approvals
from habitus.schemas.envelope import Json
from habitus.service.session import Session
from habitus.service.spreadsheets import csv_header, csv_rows

Format = Literal["csv", "json"]
PAGE = 1000
_COLUMNS = (
    *("id", "asked_at", "closed_at", "outcome", "user_id", "step_name"),
    *("rule_id", "rule_name", "rule_version", "rule_scope", "rule_role_id", "rule_enforced"),
    *("approvers", "quorum", "approved_by", "rejected_by", "answers", "relayed_by"),
    *("fields", "undecided", "step_ended"),
    *("approved_by_rule", "further_starts", "escalated_at", "closes_at"),
    *("request_id", "uow_id", "event_id", "step_id", "agent_id", "role_id", "actor_id"),
)


async def export(session: Session, wanted: ApprovalFilter, form: Format) -> AsyncGenerator[bytes]:
    """Newest first. Nothing comes before the first page has been read."""
    opening = csv_header(_COLUMNS) if form == "csv" else b"["
    while page := await session.read(partial(list_approvals, wanted=wanted, limit=PAGE)):
        if form == "csv":
            yield opening + csv_rows(_COLUMNS, map(_flat, page))
        else:
            yield (opening or b",") + b",".join(b"\n" + orjson.dumps(one) for one in page)
        opening = b""
        if len(page) < PAGE:
            break
        wanted = replace(wanted, before=page[-1]["id"])
    yield opening + (b"" if form == "csv" else b"\n]\n")


def _people_who(choice: str, approval: Json) -> list[str]:
    answers = (answer for answer in approval["answers"] if answer["choice"] == choice)
    return [answer["decided_by"] or "(erased)" for answer in answers]


def _flat(approval: Json) -> Json:
    """Lists are JSON, since a name or a comment may hold any separator."""
    rule = {f"rule_{name}": value for name, value in (approval["rule"] or {}).items()}
    rejected_by = next(iter(_people_who("reject", approval)), None)
    return (
        approval
        | rule
        | {"approved_by": _people_who("approve", approval), "rejected_by": rejected_by}
        | {"relayed_by": [answer["relayed_by"] for answer in approval["answers"]]}
    )
