"""Recall and the jobs with no services: the simulator in the place of Kafka and Postgres."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from habitus.memory.kernel.view import Reader
from habitus.memory.simulator import Simulator
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.outputs import DeadLetter

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Offline:
    simulator: Simulator = field(default_factory=Simulator)
    tenant: str = "default"

    async def read(self, query: Callable[[Reader], T]) -> T:
        return self.simulator.read(self.tenant, query)

    async def write(self, event: Json) -> list[Json]:
        outputs = self.simulator.send({"id": uuid.uuid4().hex, **event, "tenant": self.tenant})
        for output in outputs:
            if output["type"] == DeadLetter.TYPE:
                raise Refusal(output["reason"], output["detail"])
        return outputs
