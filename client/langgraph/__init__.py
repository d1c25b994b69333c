"""LangGraph: an agent's tool calls run under their verdicts, and questions become interrupts."""

from habitus.client.extras import needs_extra

with needs_extra("langgraph"):
    from habitus.client.langgraph.middleware import HabitusMiddleware
    from habitus.client.langgraph.node import HabitusToolNode

__all__ = ["HabitusMiddleware", "HabitusToolNode"]
