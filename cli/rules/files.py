"""Files of rules and of events, for the commands that check or try them."""

from collections.abc import Iterator

from habitus.cli.printing import say
from habitus.memory.rules.transfer import checked_rules
from habitus.schemas.decode import decode_event
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import HabitusError, Refusal
from habitus.schemas.policy import Policy
from habitus.service.importers.documents import read_document
from habitus.service.importers.events import read_events
from habitus.service.importers.files import label


def read_rules(path: str, policy: Policy) -> list[Json]:
    document = read_document(path)
    try:
        return checked_rules(document, policy)
    except Refusal as refusal:
        raise HabitusError(f"{label(path)}: {refusal.detail}") from None


def good_events(path: str, policy: Policy) -> Iterator[Event]:
    """A bad event is left out, as a worker would leave it out, and reported at the end."""
    time, good, bad, first_fault = 0, 0, 0, ""
    for line, raw in read_events(path):
        try:
            event = decode_event(raw, policy, time=time)
        except Refusal as refusal:
            bad, first_fault = bad + 1, first_fault or f"line {line}: {refusal.detail}"
            continue
        time, good = event.time, good + 1
        yield event
    if not good:
        raise HabitusError(f"{label(path)} holds no events" + (f"; {first_fault}" if bad else ""))
    if bad:
        say(f"Left out {bad:,} of {good + bad:,} events as invalid; the first is on {first_fault}")
