"""A host's whole job: pass on what the user says, make the calls, and report their results."""

import time
from collections.abc import Iterator
from itertools import count
from typing import Any

from habitus.cli.chat.tasks import TaskList, ToolError
from habitus.engine.simulator import Simulator
from habitus.memory.procedures.templates import templates
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.schemas.outputs import DeadLetter
from habitus.schemas.parsing import clean_text
from habitus.schemas.procedures import RunStep


class Host:
    def __init__(self, simulator: Simulator, tools: TaskList) -> None:
        self.simulator, self.tools, self._ids = simulator, tools, count()
        for template in templates():
            self.save(template["procedure"])

    def save(self, procedure: Json) -> None:
        self._send("procedure-saved", procedure=procedure)

    def hear(self, text: str) -> Iterator[Json]:
        """Each `procedure-step` that follows, a call with its `outcome`, until the user's turn."""
        step = self._next("utterance", text=clean_text(text))
        while step["status"] == "call":
            called = {"id": step["step_id"], "action": step["action"]}
            try:
                data = getattr(self.tools, step["action"])(**step["arguments"])
            except ToolError as error:
                yield step | {"outcome": f"error: {error}"}
                step = self._next("step-failed", step=called, error={"message": str(error)})
            else:
                yield step | {"outcome": data["text"]}
                step = self._next("step-completed", step=called, data=data)
        yield step

    def _next(self, event_type: str, **fields: Any) -> Json:
        outputs = self._send(event_type, uow_id="chat", **fields)
        return next(output for output in outputs if output["type"] == RunStep.TYPE)

    def _send(self, event_type: str, **fields: Any) -> list[Json]:
        envelope = {"id": next(self._ids), "type": event_type, "time": time.time()}
        outputs = self.simulator.send({**envelope, "user_id": "you", **fields})
        for output in outputs:
            if output["type"] == DeadLetter.TYPE:
                raise HabitusError(output["detail"])
        return outputs
