"""Prefect: tasks run under their verdicts. A flow run is a unit of work, and its flow the agent."""

from habitus.client.extras import needs_extra

with needs_extra("prefect"):
    from habitus.client.prefect.adapter import HabitusAdapter

__all__ = ["HabitusAdapter"]
