"""Deliveries that the receiver has not taken, as rows that hold no shown value.

A row has its output without `shown` and `approvers`. Both are put back from the open question, so
closing that question, or erasing an approver, leaves nothing to be removed here.
"""

from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self, cast

import orjson

from habitus.memory.erasure.tombstones import erased_at
from habitus.memory.kernel.context import Reader
from habitus.memory.rules.questions import QUESTIONS, approval_of
from habitus.schemas.decode import peek
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive
from habitus.schemas.outputs import DecisionRequest
from habitus.schemas.parsing import clean_text, parse_json
from habitus.schemas.times import parse_time
from habitus.service.backend import Store
from habitus.service.erasure import Erasures, people_named

_ERASURE = "user_erased"  # its receiver has copies of its own to erase
_LONGEST_KEY, _DEEPEST = 255, 250  # that an index holds, and that orjson writes


class Delivery(NamedTuple):
    """A `line` is one user's outputs of one type, which are sent in order."""

    tenant: str
    id: str
    line: str
    body: bytes
    kept_at: int
    attempts: int = 0
    status: str | None = None
    tried_at: int | None = None
    due_at: int = 1
    not_before: int = 0
    is_aside: bool = False

    @classmethod
    def of(cls, body: bytes, now: int) -> Self:
        output = output_in(body) or peek(body)
        tenant, user_id, kind, output_id = (
            clean_text(str(output.get(name, ""))) for name in ("tenant", "user_id", "type", "id")
        )
        line = derive(tenant, user_id, kind)
        return cls(tenant[:_LONGEST_KEY] or "default", output_id[:_LONGEST_KEY], line, body, now)

    @property
    def last_attempt(self) -> tuple[object, ...]:
        return self[self._fields.index("attempts") :]


def output_in(body: bytes) -> Json:
    """Empty for what some other program has put on the topic."""
    with suppress(Refusal):
        if isinstance(output := parse_json(body, _DEEPEST), dict):
            return output
    return {}


def request_in(output: Json) -> Json | None:
    """The question that it asks: it is a decision request, or an escalation that holds one."""
    request = output if output.get("type") == DecisionRequest.TYPE else output.get("request")
    match request:
        case {"user_id": str(), "request_id": str()}:
            return cast(Json, request)
    return None


async def keep(store: Store, delivery: Delivery, logged_at: int) -> None:
    """Unless it is about somebody who has been erased since, as Kafka still holds those."""
    output, body = output_in(delivery.body), delivery.body
    if (request := request_in(output)) is not None and "shown" in request:
        request |= {"approvers": None, "shown": None}
        body = orjson.dumps(output)
    people = [] if output.get("kind") == _ERASURE else sorted(people_named(output))
    made_at = logged_at
    with suppress(KeyError, ValueError):
        made_at = min(made_at, parse_time(output["time"]))

    async def is_erased() -> bool:
        erasures = Erasures(await store.read(delivery.tenant, partial(erased_at, people=people)))
        return erasures.hide(people, made_at)

    if not await is_erased():
        row = delivery._replace(body=body)
        await store.database.query("keep_delivery", *row, people, made_at, request is not None)
        if await is_erased():  # just now, before there was a row for that to remove
            await store.database.query("drop_delivery", delivery.tenant, delivery.id)


async def whole_body(store: Store, delivery: Delivery) -> bytes | None:
    """None if it asks a question that has closed."""
    output = output_in(delivery.body)
    if (request := request_in(output)) is None:
        return delivery.body

    def fill_in(reader: Reader) -> bytes | None:
        view = reader.view(request["user_id"])
        if (question := view.get(QUESTIONS, request["request_id"])) is None:
            return None
        if "shown" not in request or (approval := approval_of(view, question)) is None:
            return delivery.body
        first_asked = list(dict.fromkeys(approval.terms.approvers))
        request["approvers"] = first_asked if request is output else approval.asked
        request["shown"] = question.shown or {}
        return orjson.dumps(output)

    return await store.read(delivery.tenant, fill_in)
