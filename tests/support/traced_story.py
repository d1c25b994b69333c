"""A story with the words for traces and lineage."""

from habitus.memory.guidance.examples import decode_example
from habitus.memory.guidance.records import EXAMPLE_PAGES
from habitus.memory.traces.queries import show_trace
from tests.support.memory_story import MemoryStory
from tests.support.story import Events


def microseconds(moment):
    return round(moment.timestamp() * 1_000_000)


def spans_of(now, path, status="COMPLETED", workflow="support", **of_calls):
    """A tool's span for each word, and last their root. `crm_get!503` fails with that code."""
    start, spans = microseconds(now), []
    for number, word in enumerate(path.split()):
        name, _, code = word.partition("!")
        span = {"id": f"s{number}", "kind": "tool", "parent_id": "root", "name": name}
        span |= {"start": start + 10 * number + 1, "end": start + 10 * number + 9}
        span |= {"plugin": name.partition("_")[0]} if "_" in name else {}
        span |= {"status": "FAILED", "error": {"code": code}} if code else {"status": "COMPLETED"}
        spans.append(span | {"service": "shop"} | of_calls)
    root = {"id": "root", "kind": "agent", "start": start, "end": start + 10 * len(spans)}
    named = {"service": "shop", "role": "buyer", "workflow": workflow}
    return [*spans, root | named | {"status": status}]


def run_event(now, run_id, status=None, parent=None, code=None, name=None):
    """A lineage event as a span. The job is named as its run is."""
    span = {"id": run_id, "kind": "job", "name": name or run_id, "service": "etl"}
    span |= {"status": status, "end": microseconds(now)} if status else {"start": microseconds(now)}
    span |= {"parent_id": parent, "workflow": parent} if parent else {}
    return span | ({"error": {"code": code}} if code else {})


class TracedEvents:
    def spans(self, uow_id, *spans, person=None, **fields):
        trace = {"uow_id": uow_id, "user_id": uow_id, "actor_id": person}
        return self.send("spans-observed", spans=list(spans), **trace | fields)

    def trace(self, path, status="COMPLETED", person="ada", uow_id=None, **options):
        """A whole trace, whose root alone names the person. Returns its id."""
        uow_id = uow_id or f"t{len(self.events)}"
        *calls, root = spans_of(self.now, path, status, **options)
        for first in range(0, len(calls), 256):
            self.spans(uow_id, *calls[first : first + 256])
        self.spans(uow_id, root, person=person)
        return uow_id

    def job(self, run_id, status=None, parent=None, **more):
        return self.spans(run_id, run_event(self.now, run_id, status, parent, **more))

    def settle(self, **span):
        """A tick that comes this long after the event before it."""
        self.later(**span or {"seconds": 30})
        self.later(seconds=-1)
        return self.tick()


class Unplayed(TracedEvents, Events):
    pass


class Traced(TracedEvents, MemoryStory):
    def shown(self, trace_id):
        return self.read(lambda reader: show_trace(reader, trace_id))

    def examples(self):
        return self.read(examples_in)

    def rows(self, *kinds):
        found = self.simulator.rows().items()
        return {
            (*bucket, key): body
            for bucket, bodies in found
            for key, body in bodies.items()
            if bucket[0] in kinds or not kinds
        }


def examples_in(reader):
    """Each as "workflow user STATUS: step failed_step!"."""
    return sorted(
        f"{workflow} {one.user_id} {one.status}: "
        + " ".join(step.name + "!" * step.failed for step in one.course.steps)
        for workflow, page in reader.rows(EXAMPLE_PAGES)
        for one in map(decode_example, page.examples)
    )
