"""How long a service asks to be left alone."""

import math
import time
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from habitus.client.failures.shapes import at, header
from habitus.client.failures.wrapping import Chain

_LONGEST_WAIT_MS = 1e15


def retry_after_ms(chain: Chain) -> int | None:
    for error in chain:
        for value, unit in (
            (header(error, "retry-after-ms"), 1),
            (header(error, "retry-after"), 1000),
            (at(error, "retry_after"), 1000),
        ):
            with suppress(Exception):
                return math.ceil(min(max(_number_or_date(value) * unit, 0), _LONGEST_WAIT_MS))
    return None


def _number_or_date(value: Any) -> float:
    try:
        return float(value)
    except ValueError:
        date = parsedate_to_datetime(value)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
