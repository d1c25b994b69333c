"""Which records somebody may be waiting for, as far as can be told without decoding them."""

import re

from habitus.memory.fleet.lines import ReleasePage
from habitus.memory.fleet.messages import PermitWanted
from habitus.memory.roles.messages import AdviceWanted, Checkout

# A start that asks for a permit, the next page of a release, an ending that gives a permit back,
# and an alarm.
_KINDS = f"{PermitWanted.__name__}|{ReleasePage.__name__}".encode()
_AT_THE_GATE = re.compile(rb'"kind":"(?:%s)"|"permit":\{|"id":"alarm-' % _KINDS)
_A_CHECKOUT = re.compile(f'"kind":"(?:{Checkout.__name__}|{AdviceWanted.__name__})"'.encode())


def is_urgent(key: bytes | None, value: bytes | None) -> bool:
    """Of a record in a role lane's inbox: it is a checkout, or it moves the tenant's gate."""
    return bool(_A_CHECKOUT.search(value or b"") or (not key and _AT_THE_GATE.search(value or b"")))
