"""Dependencies as Prometheus metrics. They come from the store, so every server gives the same."""

from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric

from habitus.memory.fleet import queries
from habitus.memory.fleet.dependencies import DEPENDENCIES
from habitus.memory.kernel.tables import short
from habitus.schemas.access import Principal
from habitus.schemas.clock import wall_clock
from habitus.schemas.dependencies import DependencyState
from habitus.service.session import Session

MOST_EXPORTED = 500  # a plugin's name is whatever an engine sent
_OPERATORS_TENANT = "default"
_LABELS = ("tenant", "plugin")
_GAUGES = {  # each one's field of a `Standing`, and its meaning
    "held_steps": ("held", "Starts that it holds."),
    "pace": ("pace", "Calls a second at which starts go on, while they are paced."),
    "learned_pace": ("learned_pace", "Calls a second, as the pace stood at last after a 429."),
    "error_ratio": ("error_rate", "The share of five minutes' calls that it failed or throttled."),
}


async def dependency_metrics(session: Session) -> list[Metric]:
    """One query, however many tenants there are."""
    now, tenant = wall_clock(), _only_tenant(session.who)
    rows = await session.backend.store.database.query(
        "dependencies", tenant, queries.recent_keys(now)[0], MOST_EXPORTED
    )
    states = GaugeMetricFamily(
        "habitus_dependency_state", "1 for the state that it is in.", labels=[*_LABELS, "state"]
    )
    gauges = {
        field: GaugeMetricFamily(f"habitus_dependency_{name}", meaning, labels=_LABELS)
        for name, (field, meaning) in _GAUGES.items()
    }
    for tenant, body, calls, errors, throttled, _ in rows:
        standing = queries.standing_of(DEPENDENCIES.decode(body), now, calls, errors, throttled)
        labels = [tenant, short(standing.plugin)]
        for state in get_args(DependencyState):
            states.add_metric([*labels, state], state == standing.state)
        for field, gauge in gauges.items():
            if (value := getattr(standing, field)) is not None:
                gauge.add_metric(labels, value)
    omitted = GaugeMetricFamily(
        "habitus_dependencies_omitted",
        f"Dependencies that have no series, since {MOST_EXPORTED} others do.",
        rows[0][-1] - len(rows) if rows else 0,
    )
    return [states, *gauges.values(), omitted]


def _only_tenant(who: Principal) -> str | None:
    """No tenant may learn of another's plugins, or of its name."""
    is_operators = who.scope == "metrics" and who.tenant == _OPERATORS_TENANT
    return None if is_operators else who.tenant
