"""In whose name a key may answer, and how far an approver reaches into another user's run."""

from habitus.engine.topics import Topics
from habitus.memory.kernel.context import Reader
from habitus.memory.rules.approvals.queries import approval_asked_by
from habitus.memory.values import keyed_hash
from habitus.schemas.access import Forbidden, Principal
from habitus.schemas.clock import wall_clock
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.parsing import clean_text
from habitus.schemas.steps import DecisionMade
from habitus.schemas.times import format_time
from habitus.service.access.events import id_text

_PASSED_ON = ("tenant", "user_id", "request_id", "choice", "comment")
_OF_THE_RUNS_USER = [
    name
    for name in DecisionMade.__struct_fields__
    if name not in (*_PASSED_ON, "id", "time", "decided_by", "relayed_by")
]


def as_relayed(who: Principal, fields: Json) -> Json:
    """An answer that says how it came, whatever its sender wrote of that.

    With `specversion`, a worker would read another event out of it than the one that was checked.
    """
    kept = {name: v for name, v in fields.items() if name not in ("relayed_by", "specversion")}
    return kept if who.scope == "user" else kept | {"relayed_by": who.scope}


def as_approver(reader: Reader, who: Principal, fields: Json) -> Json:
    """The answer of a user's key to another user's question, as it may be published.

    Whoever was not asked is refused in the same words, whether or not there is such a question.
    """
    user_id, request_id, event_id = (
        clean_text(id_text(fields.get(name)) or "") for name in ("user_id", "request_id", "id")
    )
    approval = approval_asked_by(reader, user_id, request_id) if user_id and request_id else None
    if approval is None or who.user_id not in approval.asked:
        raise Forbidden(f"user_id: this key is for the user {who.user_id}, who was not asked")
    for name in _OF_THE_RUNS_USER:
        if fields.get(name) not in (None, "", False):
            raise Forbidden(f"{name}: an answer for another user's step may not have it")
    return {name: fields[name] for name in _PASSED_ON if name in fields} | {
        # Ids are the run's user's. With this one neither of the two can use up one of the other's.
        "id": event_id and keyed_hash(reader.view(user_id), ["answer", who.user_id, event_id]),
        "type": DecisionMade.TYPE,
        "time": format_time(wall_clock()),
        "decided_by": who.user_id,
    }


def seen_by_approver(outputs: list[Json], topics: Topics) -> list[Json]:
    """Only the refusal of their own answer: the rest is about the other user's run."""
    letters = (output for output in outputs if output["type"] == DeadLetter.TYPE)
    return [letter for letter in letters if letter["source"].get("topic") in topics.inputs]
