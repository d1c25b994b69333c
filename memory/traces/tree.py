"""A trace's spans as a tree. It is the same in whatever order, and however often, they came."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from habitus.memory.kernel.tables import StoredStruct, encode
from habitus.schemas.traces import Span

# Spark reports a run as complete after it has reported it as failed.
_GRAVITY = {None: 0, "COMPLETED": 1, "CANCELLED": 2, "FAILED": 3}


class Sighting(StoredStruct, array_like=True):
    """A span as it came, with the person that it names."""

    span: Span
    person: str | None = None


@dataclass(slots=True, eq=False)
class Node:
    span: Span
    person: str | None
    parent: "Node | None" = None
    children: list["Node"] = field(default_factory=list)

    @property
    def start(self) -> int:
        return min(time for time in (self.span.start, self.span.end) if time is not None)

    @property
    def end(self) -> int:
        return self.span.end or self.start


def combined(spans: Sequence[Span]) -> Span:
    """Those of one id as one: the first start, the last end, and the gravest status."""
    if len(spans) == 1:
        return spans[0]
    ranked = sorted(spans, key=lambda span: (_GRAVITY[span.status], encode(span)))
    stated = {
        name: value
        for span in ranked
        for name in Span.__struct_fields__
        if (value := getattr(span, name)) is not None
    }
    stated["start"] = min((span.start for span in spans if span.start is not None), default=None)
    stated["end"] = max((span.end for span in spans if span.end is not None), default=None)
    if (plugin := stated.get("plugin")) and not stated["name"].startswith(f"{plugin}_"):
        stated["plugin"] = None
    return replace(ranked[-1], **stated)


def grow(sightings: Iterable[Sighting]) -> list[Node]:
    """Parents come before their children, and else the earlier first. Spans that are each
    other's parents are under no top, and are left out."""
    by_id: defaultdict[str, list[Sighting]] = defaultdict(list)
    for one in sightings:
        by_id[one.span.id].append(one)
    nodes = {
        span_id: Node(
            combined([one.span for one in same]),
            min((one.person for one in same if one.person), default=None),
        )
        for span_id, same in by_id.items()
    }
    found = []
    for node in sorted(nodes.values(), key=lambda one: (one.start, one.end, one.span.id)):
        if (parent := nodes.get(node.span.parent_id or "")) is None or parent is node:
            found.append(node)
        else:
            node.parent = parent
            parent.children.append(node)
    for node in found:  # it grows meanwhile
        found.extend(node.children)
    return found


def is_root(span: Span, trace_id: str) -> bool:
    """A job's run is the root of its own trace, and a step in its parent's."""
    return span.id == trace_id or (span.parent_id is None and span.kind != "job")


def parent_run(span: Span, trace_id: str) -> str | None:
    """The other trace that this one's root is a step of."""
    is_child = span.kind == "job" and span.id == trace_id != span.parent_id
    return span.parent_id if is_child else None
