"""Airflow's own spans, which are read as its lineage is."""

from msgspec.structs import replace

from habitus.schemas.traces import Span
from habitus.service.traces.reported import as_name
from habitus.service.traces.spans import Attributes
from habitus.service.traces.work import text


def corrected(span: Span, attributes: Attributes) -> Span:
    """A task holds its requests, as a tool does. All of its tries come with one span id."""
    if span.kind != "plain" or (dag := text(attributes, "airflow.dag_id")) is None:
        return span
    state, index, number = (
        as_name(attributes.get(f"airflow.task_instance.{name}"), 20)
        for name in ("state", "map_index", "try_number")
    )
    # Its processes hand the context on, but the DAG's own span is sure to follow.
    span = replace(span, workflow=span.workflow or dag, parent_is_remote=False)
    if state is None:
        is_a_workers = number and span.parent_id and (span.name or "").startswith("worker.")
        return replace(span, parent_id=f"{span.parent_id}.{number}") if is_a_workers else span
    if state == "skipped":
        span = replace(span, status="COMPLETED", error=None)
    name = as_name(f"{dag}.{text(attributes, 'airflow.task_id')}")
    return replace(span, id=f"{span.id}.{number}", kind="tool", name=name, instance=index or "-1")
