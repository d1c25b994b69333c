"""What a trace comes to: a run of steps, and the events that an engine would have sent of it."""

from collections.abc import Iterator

import msgspec

from habitus.memory.kernel.tables import StoredStruct
from habitus.schemas.envelope import Json, Label
from habitus.schemas.steps import (
    Error,
    Metrics,
    Status,
    Step,
    StepCompleted,
    StepEffect,
    StepEvent,
    StepFailed,
    StepStarted,
    UowCompleted,
)


class Attempt(StoredStruct):
    """Times are microseconds. It has no `status` if its end was not seen."""

    span_id: str
    start: int
    end: int
    status: Status | None = None
    error: Error | None = None
    tokens: float | None = None


class ObservedStep(StoredStruct):
    name: str
    role: str
    attempts: list[Attempt]
    plugin: str | None = None
    effect: StepEffect | None = None
    digest: str | None = None

    def as_step(self) -> Step:
        if self.plugin is None:
            return Step(id=self.name, effect=self.effect)
        action, call = self.name[len(self.plugin) + 1 :], self.attempts[0].span_id
        return Step(id=f"{self.name}:{call}", plugin=self.plugin, action=action, effect=self.effect)


class ObservedRun(StoredStruct):
    """It has no `status` if nobody knows how it ended."""

    id: str
    user_id: str
    workflow: str
    end: int
    status: Status | None = None
    steps: list[ObservedStep] = msgspec.field(default_factory=list)
    attributes: dict[str, Label] = msgspec.field(default_factory=dict)

    @property
    def start(self) -> int:
        return self.steps[0].attempts[0].start

    def events(self, tenant: str) -> Iterator[tuple[Attempt, StepEvent]]:
        """A step at a time, each with all of its attempts."""
        for step in self.steps:
            for number, attempt in enumerate(step.attempts, 1):
                shared: Json = self._envelope(tenant) | {"role_id": step.role}
                shared |= {"step": step.as_step(), "attempt": number}
                name, time = f"{self.id}/{attempt.span_id}", attempt.start // 1000
                yield attempt, StepStarted(id=f"{name}/start", time=time, **shared)
                shared |= {"id": f"{name}/end", "time": attempt.end // 1000}
                if attempt.status == "FAILED":
                    yield attempt, StepFailed(error=attempt.error or Error(), **shared)
                elif attempt.status == "COMPLETED":
                    took = (attempt.end - attempt.start) / 1000
                    metrics = Metrics(duration_ms=took, tokens=attempt.tokens)
                    yield attempt, StepCompleted(metrics=metrics, **shared)

    def ending(self, tenant: str) -> UowCompleted | None:
        if self.status is None:
            return None
        identity: Json = {"id": f"{self.id}/end", "time": self.end // 1000}
        return UowCompleted(status=self.status, **self._envelope(tenant) | identity)

    def _envelope(self, tenant: str) -> Json:
        named = {"user_id": self.user_id, "uow_id": self.id, "agent_id": self.workflow}
        return named | {"tenant": tenant, "observed": True}
