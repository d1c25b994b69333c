"""What the readers of both protocols give, and the events in which it is published."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from habitus.memory.kernel.tables import encode
from habitus.schemas.ids import derive
from habitus.schemas.parsing import clean_text
from habitus.schemas.traces import MOST_SPANS_AN_EVENT, Span, SpansObserved

_LONGEST_NAME = 255
_NAMED_FAULTS = 3


class Rejected(Exception):
    """One span or one event is at fault, and the others are not. Its text quotes no value."""


@dataclass
class Reported:
    """`spans` are by their trace, and by the person that they name."""

    spans: defaultdict[tuple[str, str | None], list[Span]] = field(
        default_factory=lambda: defaultdict(list)
    )
    rejected: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return sum(map(len, self.spans.values()))

    def why_rejected(self) -> str:
        commonest = self.rejected.most_common(_NAMED_FAULTS)
        return "; ".join(f"{number:,} for {cause}" for cause, number in commonest)

    def events(self, tenant: str, most_bytes: float) -> Iterator[SpansObserved]:
        """The same spans make the same events, so a request that is sent again changes nothing."""
        for (trace_id, person), spans in self.spans.items():
            for part, written in _parts(spans, most_bytes):
                yield SpansObserved(
                    id=derive(trace_id, person or "", written.decode()),
                    time=min(span.start or span.end or 0 for span in part) // 1000,
                    tenant=tenant,
                    user_id=trace_id,
                    uow_id=trace_id,
                    actor_id=person,
                    spans=part,
                )


def _parts(spans: list[Span], most_bytes: float) -> Iterator[tuple[list[Span], bytes]]:
    """Each with its JSON. Half of an event's bytes are left to its envelope."""
    for first in range(0, len(spans), MOST_SPANS_AN_EVENT):
        part = spans[first : first + MOST_SPANS_AN_EVENT]
        written = encode(part)
        if len(part) == 1 or 2 * len(written) <= most_bytes:
            yield part, written
        else:
            yield from _parts(part[: len(part) // 2], most_bytes)
            yield from _parts(part[len(part) // 2 :], most_bytes)


def as_name(value: object, longest: int = _LONGEST_NAME) -> str | None:
    """A text or a whole number. A long one is cut, and ends in a hash of the whole."""
    if type(value) not in (str, int) or not (text := clean_text(str(value)).strip()):
        return None
    return text if len(text) <= longest else f"{text[: longest - 9]}#{derive(text)[:8]}"
