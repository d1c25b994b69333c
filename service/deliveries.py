"""For operators: a tenant's kept deliveries, and the metrics of all."""

from prometheus_client.core import GaugeMetricFamily, Metric

from habitus.schemas.clock import wall_clock
from habitus.schemas.envelope import Model
from habitus.schemas.errors import Refusal
from habitus.schemas.parsing import clean_text
from habitus.schemas.times import format_time
from habitus.service.backend import Database
from habitus.service.session import Session
from habitus.service.webhook_attempts import hurry
from habitus.service.webhook_kept import Delivery, output_in

_DISCARDED_AT_ONCE = 1000


class KeptDelivery(Model):
    """`status` is the last attempt's: an HTTP status, or the kind of failure. Until the first
    attempt it is null, and so is `due_at`."""

    id: str
    type: str
    kind: str
    user_id: str
    summary: str
    kept_at: str
    attempts: int
    status: str | None
    tried_at: str | None
    due_at: str | None


async def list_kept(session: Session, limit: int, offset: int = 0) -> list[KeptDelivery]:
    """Oldest first."""
    query = session.backend.store.database.query
    rows = await query("kept_deliveries", session.tenant, limit, min(offset, 2**62))
    return [_listed(Delivery(*row)) for row in rows]


def _listed(delivery: Delivery) -> KeptDelivery:
    output, tried_at = output_in(delivery.body), delivery.tried_at
    return KeptDelivery(
        id=delivery.id,
        type=str(output.get("type", "")),
        kind=str(output.get("kind", "")),
        user_id=str(output.get("user_id", "")),
        summary=str(output.get("title") or output.get("message", "")),
        kept_at=format_time(delivery.kept_at),
        attempts=delivery.attempts,
        status=delivery.status,
        tried_at=format_time(tried_at) if tried_at else None,
        due_at=format_time(max(delivery.due_at, tried_at)) if tried_at else None,
    )


async def count_kept(session: Session) -> int:
    ((count,),) = await session.backend.store.database.query("count_kept", session.tenant)
    return int(count)


async def resend(session: Session, delivery_id: str) -> None:
    """A worker sends it next, ahead of its line and of its own `Retry-After`."""
    async with session.audited("delivery-resent", delivery_id):
        await _change(session, "urge_delivery", delivery_id)


async def discard(session: Session, delivery_id: str) -> None:
    async with session.audited("delivery-discarded", delivery_id):
        await _change(session, "drop_delivery", delivery_id)
        await session.backend.store.database.query("end_empty_lines")


async def _change(session: Session, name: str, delivery_id: str) -> None:
    query = session.backend.store.database.query
    if not (rows := await query(name, session.tenant, clean_text(delivery_id))):
        raise Refusal(
            "not_found",
            f"no delivery {clean_text(delivery_id[:80])} is kept: it may have been sent meanwhile",
        )
    await query("wake_line", rows[0][0])


async def resend_all(session: Session) -> int:
    """Each line is tried at once and in order, even before a `Retry-After`. Returns their count."""
    database = session.backend.store.database
    async with session.audited("delivery-resent", "all"):
        count = await count_kept(session)
        await database.query("waive_waits", session.tenant)
        await hurry(database, session.tenant)
    return count


async def discard_all(session: Session) -> int:
    query, count = session.backend.store.database.query, 0
    async with session.audited("delivery-discarded", "all"):
        while gone := await query("drop_deliveries", session.tenant, _DISCARDED_AT_ONCE):
            count += len(gone)
        await query("end_empty_lines")
    return count


async def delivery_metrics(database: Database) -> list[Metric]:
    ((count, oldest),) = await database.query("all_kept")
    age = max(0, wall_clock() - oldest) / 1000 if count else 0
    return [
        GaugeMetricFamily("habitus_webhook_kept", "Deliveries not yet taken.", count),
        GaugeMetricFamily("habitus_webhook_kept_age_seconds", "Since the oldest was kept.", age),
    ]
