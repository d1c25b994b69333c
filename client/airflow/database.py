"""What the scheduler reads of Airflow's own database. No task's process comes here."""

import json
from collections.abc import Iterator
from contextlib import nullcontext

from airflow.models.dagrun import DagRun
from airflow.models.task_state_store import TaskStateStoreModel as Stored
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import ColumnElement, and_, or_, select
from sqlalchemy.orm import object_session

from habitus.client.airflow import bookmarks, halts
from habitus.client.airflow.bookmarks import Bookmark

_UNDER_WAY = ("scheduled", "queued", "running", "deferred", "awaiting_input", "up_for_reschedule")


def was_halted(dag_run: DagRun) -> bool:
    """Whether habitus halted each of its tasks that failed."""
    marked = select(XComModel.key).where(_of_the_task(XComModel), XComModel.key == halts.KEY)
    query = select(marked.exists()).select_from(TaskInstance)
    query = query.filter_by(dag_id=dag_run.dag_id, run_id=dag_run.run_id, state="failed")
    own = object_session(dag_run)  # under `dag.test()`, a task has closed it
    with nullcontext(own) if own else create_session(scoped=False) as session, session.no_autoflush:
        return set(session.scalars(query.distinct())) == {True}


def left_behind() -> Iterator[Bookmark]:
    """In the runs that go on: those of tasks that no process has, or is going to get soon."""
    query = (
        select(Stored.value)
        .join(DagRun, DagRun.id == Stored.dag_run_id)
        .join(TaskInstance, _of_the_task(Stored))
        .where(DagRun.state == "running", Stored.key == bookmarks.KEY)
        .where(or_(TaskInstance.state.is_(None), TaskInstance.state.not_in(_UNDER_WAY)))
    )
    with create_session(scoped=False) as session:
        values = session.scalars(query).all()
    return filter(None, (Bookmark.read(json.loads(value)) for value in values))


def _of_the_task(table: type[Stored | XComModel]) -> ColumnElement[bool]:
    names = "dag_id", "run_id", "task_id", "map_index"
    return and_(*(getattr(table, name) == getattr(TaskInstance, name) for name in names))
