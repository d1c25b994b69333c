"""How an agent is declared, and how the core finds the handlers for an input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple, TypeVar

import msgspec

from habitus.memory.kernel.context import Handler, HandlerContext
from habitus.memory.kernel.messages import Message, Signal
from habitus.memory.kernel.prefetch import Prefetch
from habitus.memory.kernel.tables import R, Table
from habitus.schemas.envelope import Event, Side
from habitus.schemas.outputs import Output

_S = TypeVar("_S", bound=Event | Message | Signal)


EVERY_USER_TABLE: Final = "every table that a user has rows in"


class Subscription(NamedTuple):
    subject: type | Table[Any]
    handler: Handler


def on(subject: type[_S], handler: Callable[[HandlerContext, _S], None]) -> Subscription:
    """Handle an event, a message or a signal of this class."""
    return Subscription(subject, handler)


def when_due(table: Table[R], handler: Callable[[HandlerContext, R], None]) -> Subscription:
    """Handle a record whose `due` has come. The handler must delete it, or move or clear `due`."""
    return Subscription(table, handler)


@dataclass(frozen=True, kw_only=True)
class Agent:
    """One job of the core. What it declares is checked against the code of its handlers.

    It answers for all that its handlers call, but not for the handlers of its signals.
    A record that a signal carries, such as a UOW, is among the `writes` of the signal's sender.
    """

    name: str
    doc: str
    sides: tuple[Side, ...]  # of the lanes that it runs on
    consumes: tuple[Subscription, ...]
    reads: tuple[Table[Any], ...] = ()  # and never changes
    writes: tuple[Table[Any] | Literal["every table that a user has rows in"], ...] = ()
    emits: tuple[type[Output], ...] = ()  # to the world
    sends: tuple[type[Message], ...] = ()  # to any lane, to be handled later
    announces: tuple[type[Signal], ...] = ()  # to the agents on its own lane, at once
    # Loaded ahead of a batch: what its users and lanes have in these, and what `prefetch` adds.
    preloads: tuple[Table[Any], ...] = ()
    prefetch: tuple[Prefetch, ...] = ()


class Topology:
    """Agents, indexed by what they consume. A subject's handlers run in the agents' order."""

    def __init__(self, agents: Sequence[Agent]) -> None:
        self.handlers: dict[object, list[Handler]] = {}
        for agent in agents:
            for subject, handler in agent.consumes:
                self.handlers.setdefault(subject, []).append(handler)
        classes = [subject for subject in self.handlers if isinstance(subject, type)]
        self.decoders: dict[str, Callable[[Any], Message]] = {
            subject.__name__: msgspec.json.Decoder(subject).decode
            for subject in classes
            if issubclass(subject, Message)
        }
        preloads = [table for agent in agents for table in agent.preloads]
        self.preloaded_kinds = [table.kind for table in preloads if not table.per_lane]
        self.preloaded_lane_kinds = [table.kind for table in preloads if table.per_lane]
        every = [prefetch for agent in agents for prefetch in agent.prefetch]
        self.prefetches = {
            subject: [prefetch for prefetch in every if _is_for(prefetch, subject)]
            for subject in classes
        }
        self.prefetched_messages = {p.subject.__name__ for p in every} & self.decoders.keys()


def _is_for(prefetch: Prefetch, subject: type) -> bool:
    if issubclass(subject, Event):
        return issubclass(subject, prefetch.subject)
    return subject is prefetch.subject
