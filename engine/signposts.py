"""How the events that share an id take turns, though they belong to different lanes.

An id is used up by the first event that is applied, and only that event's lane learns whether it
was. So a lane that passes an event on leaves a signpost, which sends every later event of that id
the same way. It arrives behind the first, and is a repeat there. If the first was refused, it is
applied there, or passed on to its own lane under another signpost.

A signpost is two fingerprints: one says that it stands, and the other where it points.
"""

from collections.abc import Callable
from hashlib import blake2b

from habitus.schemas.partitions import Lane

LookUp = Callable[[list[bytes]], set[bytes]]
MOST_HOPS = 32  # or n refused events of one id would be passed on n * n times
# They sort together, so a look for one that is not there reads few pages of the index.
_START = bytes(4)


def first_signpost(fingerprint: bytes) -> bytes:
    """On the lane of the event's user. Every event asks for it."""
    return _START + fingerprint[3:19]  # shifted, so that it is never the fingerprint itself


def later_signpost(fingerprint: bytes, lane: Lane, hop: int) -> bytes:
    """The way may cross a lane twice."""
    return _derived(fingerprint, f"{hop} at {lane.name}")


def pointing_to(signpost: bytes, lane: Lane) -> bytes:
    return _derived(signpost, lane.name)


def is_signpost(fingerprint: bytes) -> bool:
    return fingerprint.startswith(_START)


def directions(signpost: bytes, partitions: int) -> dict[bytes, Lane]:
    """Every way that it may point."""
    lanes = [Lane(side, number) for side in ("role", "user") for number in range(partitions)]
    return {pointing_to(signpost, lane): lane for lane in lanes}


def read(signpost: bytes, partitions: int, known: set[bytes], look_up: LookUp) -> Lane | None:
    """None if that half of it has been forgotten."""
    ways = directions(signpost, partitions)
    found = known & ways.keys() or look_up(list(ways))
    return min((ways[one] for one in found), default=None)


def _derived(fingerprint: bytes, text: str) -> bytes:
    return _START + blake2b(fingerprint + text.encode(), digest_size=16).digest()
