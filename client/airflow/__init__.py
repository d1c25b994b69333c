"""Airflow: tasks run under their verdicts. A DAG run is a unit of work, and its DAG the agent.

Every process of Airflow imports this, also while the adapter is off, so it loads little.
"""

from habitus.client.extras import needs_extra

with needs_extra("airflow"):
    from habitus.client.airflow.plugin import HabitusPlugin
    from habitus.client.airflow.runs import current_run
    from habitus.client.airflow.steps import default_step

__all__ = ["HabitusPlugin", "current_run", "default_step"]
