"""Temporal: every activity runs under its verdicts. Workflow code is not touched."""

from habitus.client.temporal.interceptor import HabitusInterceptor

__all__ = ["HabitusInterceptor"]
