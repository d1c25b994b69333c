"""The topics, and the headers that habitus sets on records."""

from habitus.schemas.catalog import OUTPUT_TYPES
from habitus.schemas.envelope import Side
from habitus.schemas.steps import DecisionMade, StepCompleted, StepFailed, StepStarted, UowCompleted

# In the order that settles a tie between records of one user.
TYPES_WITH_A_TOPIC = tuple(
    event.TYPE for event in (StepStarted, StepFailed, DecisionMade, StepCompleted, UowCompleted)
)
MAX_RECORD_BYTES = 16 * 1024 * 1024  # well above an event's limit, so that those over it are seen

SEQUENCE = "habitus-seq"  # a number that rises with each record of a publisher
DEFAULT_TIME = "habitus-time"  # for an event with no time of its own, in milliseconds
WAIT = "habitus-wait"  # asks for receipts
SERVED = "habitus-served"  # the decision that the HTTP server has already given
ORIGIN = "habitus-origin"  # where a forwarded event first was


class Topics:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.events = prefix + "events"
        self.type_of = {prefix + name: name for name in TYPES_WITH_A_TOPIC}
        self.inputs = [*self.type_of, self.events]
        self.output_of = {name: prefix + model.TOPIC for name, model in OUTPUT_TYPES.items()}
        self.outputs = sorted({*self.output_of.values(), prefix + "replies"})
        # Only workers may write to these.
        self.inbox: dict[Side, str] = {"user": prefix + "to-users", "role": prefix + "to-roles"}
        self.inboxes = frozenset(self.inbox.values())
        self.receipts = prefix + "receipts"
        self.merges = prefix + "merges"
        self.read_by: dict[Side, list[str]] = {
            "user": [self.inbox["user"], *self.inputs],
            "role": [self.inbox["role"]],
        }
        self.consumed = [*self.read_by["user"], *self.read_by["role"]]
        self.group = prefix + "workers"

    def for_type(self, event_type: str | None) -> str:
        return self.prefix + event_type if event_type in TYPES_WITH_A_TOPIC else self.events

    def side_of(self, topic: str) -> Side:
        return "role" if topic == self.inbox["role"] else "user"
