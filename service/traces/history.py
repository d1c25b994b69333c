"""Past events for a backtest, with the steps of each trace in the place of its spans."""

import heapq
from collections.abc import Iterator
from operator import attrgetter

from habitus.memory.traces.assembly import assemble_all
from habitus.schemas.envelope import Event
from habitus.schemas.traces import SpansObserved

_BY_TIME = attrgetter("time")


def with_traces_assembled(events: list[Event], user_id: str | None) -> Iterator[Event]:
    """The others keep their order. With a `user_id`, only that user's traces are among them."""
    spans = [event for event in events if isinstance(event, SpansObserved)]
    found: list[Event] = []
    for _, run in assemble_all(spans):
        if run is not None and user_id in (None, run.user_id):
            found += (event for _, event in run.events(spans[0].tenant))
            found += filter(None, [run.ending(spans[0].tenant)])
    others = (event for event in events if not isinstance(event, SpansObserved))
    return heapq.merge(others, sorted(found, key=_BY_TIME), key=_BY_TIME)
