"""OpenAI's Agents SDK: tools run under their verdicts, and questions become interruptions."""

from habitus.client.extras import needs_extra

with needs_extra("openai-agents"):
    from habitus.client.openai_agents.journal import Held
    from habitus.client.openai_agents.runner import HabitusRunner

__all__ = ["HabitusRunner", "Held"]
