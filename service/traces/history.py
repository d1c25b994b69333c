"""Past events for a backtest, with the steps of each trace in the place of its spans."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

from habitus.memory.traces.assembly import assemble_all
from habitus.memory.traces.runs import ObservedRun
from habitus.schemas.envelope import Event
from habitus.schemas.erasure import UserErased
from habitus.schemas.steps import StepEvent, UowCompleted
from habitus.schemas.traces import SpansObserved

_BY_TIME = attrgetter("time")
_Uow = tuple[str, str, str | None]  # tenant, user and id


def as_they_ran(
    events: Iterable[Event], is_wanted: Callable[[ObservedRun], bool] = lambda _: True
) -> Iterator[Event]:
    """Each UOW once: as its engine reported it, or else as observed events, or else as a trace.

    All but the spans keep their order. From the first that is observed on, they are held in memory.
    """
    live: set[_Uow] = set()
    erased_at: dict[tuple[str, str], int] = {}
    held: list[Event] = []
    spans: defaultdict[str, list[SpansObserved]] = defaultdict(list)
    for event in events:
        if isinstance(event, SpansObserved):
            spans[event.tenant].append(event)
            continue
        if isinstance(event, StepEvent) and not event.observed:
            live.add(_uow(event))
        elif isinstance(event, UserErased):
            erased_at[event.tenant, event.user_id] = event.time
        if spans or held or _is_observed(event):
            held.append(event)
        else:
            yield event
    held = [event for event in held if not (_is_observed(event) and _uow(event) in live)]
    known = live | {_uow(event) for event in held if _is_observed(event)}
    found: list[Event] = []
    for tenant, some in spans.items():
        for _, run in assemble_all(some):
            if run is None or (tenant, run.user_id, run.id) in known:
                continue
            if is_wanted(run) and run.start // 1000 >= erased_at.get((tenant, run.user_id), 0):
                found += (event for _, event in run.events(tenant))
                found += filter(None, [run.ending(tenant)])
    yield from heapq.merge(held, sorted(found, key=_BY_TIME), key=_BY_TIME)


def users_of_traces(events: Iterable[Event]) -> set[str]:
    """Whoever one of them may belong to."""
    spans = ((one, span) for one in events if isinstance(one, SpansObserved) for span in one.spans)
    return {name for one, span in spans if (name := one.actor_id or span.service)}


def _is_observed(event: Event) -> bool:
    return isinstance(event, StepEvent | UowCompleted) and event.observed


def _uow(event: Event) -> _Uow:
    return event.tenant, event.user_id, event.uow_id
