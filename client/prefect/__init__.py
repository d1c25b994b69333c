"""Prefect: tasks run under their verdicts. A flow run is a unit of work, and its flow the agent."""

from habitus.client.prefect.adapter import HabitusAdapter

__all__ = ["HabitusAdapter"]
