"""What cannot be read for a scrape is left out, since a zero would say that all is well."""

from collections.abc import Awaitable, Iterable

import structlog
from prometheus_client.core import Metric

from habitus.schemas.errors import HabitusError
from habitus.service.readiness import ANSWER_SECONDS, within

log = structlog.get_logger()


async def in_time(part: Awaitable[Iterable[Metric]]) -> Iterable[Metric]:
    try:
        return await within(ANSWER_SECONDS + 2, part)
    except HabitusError as error:
        log.warning("left metrics out", cause=str(error))
    except Exception:
        log.exception("left metrics out")
    return []
