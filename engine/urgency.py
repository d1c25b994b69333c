"""Which records a step may be waiting for, as far as can be told without decoding them."""

import re

from habitus.memory.fleet.lines import ReleasePage
from habitus.memory.fleet.messages import PermitWanted

# A start that asks for a permit, the next page of a release, an ending that gives a permit back,
# and an alarm.
_KINDS = f"{PermitWanted.__name__}|{ReleasePage.__name__}".encode()
_AT_THE_GATE = re.compile(rb'"kind":"(?:%s)"|"permit":\{|"id":"alarm-' % _KINDS)


def moves_the_gate(value: bytes | None) -> bool:
    """Of a record in a role lane's inbox. No step waits for any other there."""
    return _AT_THE_GATE.search(value or b"") is not None
