"""Events of one user that share their ids, and belong to different lanes."""

from collections import Counter

from habitus.engine.simulator import Simulator
from habitus.memory.traces.records import TRACES

_PREFIX = "shared-"


def spans_of(trace):
    """They are applied on the role lane of the trace."""
    span = {"id": "a" * 16, "name": "read", "start": 1_772_445_600_000, "end": 1_772_445_601_000}
    return {"type": "spans-observed", "uow_id": trace, "spans": [span]}


def sharing_ids(dice, ids):
    """Each id is on five events. Some are refused, by a role's lane or by the user's."""
    events = []
    for number in range(ids * 5):
        name = f"{_PREFIX}{number}"
        kinds = [
            spans_of(name),
            {"type": "step-started", "uow_id": name, "step": {"id": "read"}},
            {"type": "decision-made", "request_id": name, "choice": "stop"},
            *[{"type": "memory-released", "role_id": name, "key": "unknown"}] * 3,
        ]
        envelope = {"id": f"{_PREFIX}{number % ids}", "user_id": "ida", "time": 1_772_445_602_000}
        events.append(envelope | dice.choice(kinds))
    dice.shuffle(events)
    return events


def outcome(outputs, kinds_and_owners):
    """What was answered or refused, and the traces that were begun."""
    told = Counter((one["caused_by"], one.get("uow_id"), one.get("reason")) for one in outputs)
    begun = {owner for kind, owner in kinds_and_owners if kind == TRACES.kind}
    return told, {owner for owner in begun if owner.startswith(_PREFIX)}


def simulated(events):
    simulator = Simulator()
    outputs = [output for event in events for output in simulator.send(event)]
    return outcome(outputs, [(bucket[0], bucket[2]) for bucket in simulator.rows()])
