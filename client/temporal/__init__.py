"""Temporal: every activity runs under its verdicts. Workflow code is not touched."""

from habitus.client.extras import needs_extra

with needs_extra("temporal"):
    from habitus.client.temporal.interceptor import HabitusInterceptor

__all__ = ["HabitusInterceptor"]
