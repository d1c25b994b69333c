"""The client: one object for sync and async code, safe to share between threads and loops."""

import json
import sys
import uuid
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, Unpack, cast

from habitus.client import forks, hosts  # noqa: F401 (`forks` notes the importing process)
from habitus.client.calls import Call
from habitus.client.declared import Catalog, Declared
from habitus.client.errors import Halted
from habitus.client.options import Options
from habitus.client.questions import Answer, Ask
from habitus.client.runs import Run, current_run, status_after
from habitus.client.serialization import Function
from habitus.client.steps import Scope, Step, StepOptions
from habitus.client.sync_async import AWAITING, BLOCKING, Pace, finish
from habitus.client.transport import encode
from habitus.client.wrapping import governed as governed
from habitus.client.wrapping import name_of, needs_staticmethod, refuse_generator, within_descriptor
from habitus.schemas.plain import Json

if TYPE_CHECKING:
    from habitus.client.connection import Connection
    from habitus.client.runtime import Runtime
    from habitus.client.settings import ClientSettings
    from habitus.schemas.outputs import RuleCommand

F = TypeVar("F", bound=Function)


class Health(NamedTuple):
    away: bool  # several requests in a row have failed
    buffered: int
    dropped: int
    refused: int


class Habitus:
    """`user_id` owns the rules, unless a run names another. `ask` puts a question to a person.

    With a `database`, habitus runs in this process, on that SQLite file.
    """

    def __init__(self, user_id: str, *, ask: Ask | None = None, **options: Unpack[Options]) -> None:
        if not 0 < len(str(user_id or "")) <= 255:
            raise ValueError("user_id: must have 1 to 255 characters")
        self.user_id, self.ask = user_id, ask
        self.catalog = Catalog()
        self._identity = uuid.uuid4().hex
        self.connection = self._connect(load_runtime().read_settings(options))

    def step(
        self, plugin: str, action: str | None = None, **options: Unpack[StepOptions]
    ) -> Callable[[F], F]:
        """Run a function, sync or async, under its verdicts. `action` defaults to its name."""

        if not isinstance(plugin, str):
            raise TypeError('a step names its plugin, as in @habitus.step("gmail")')

        def govern(function: Function) -> Function:
            declared = self.declare(Step(plugin, action or name_of(function), **options), function)
            call = partial(self._call_declared, declared)
            # Another of its methods, such as `submit`, would be a way round the approval.
            return governed(function, call, with_methods=not declared.step.approval)

        def decorate(function: F) -> F:
            refuse_generator(function)
            if needs_staticmethod(function, sys._getframe(1)):
                return cast(F, staticmethod(govern(function)))
            return within_descriptor(function, govern)

        return decorate

    @property
    def steps(self) -> dict[str, Declared]:
        return self.catalog.latest

    def run(self, uow_id: str | None = None, **scope: Unpack[Scope]) -> Run:
        """The steps called inside `with` or `async with` are one unit of work."""
        attributes = scope.pop("attributes", None)
        envelope = {"user_id": self.user_id, **scope, "uow_id": uow_id or uuid.uuid4().hex}
        if "context" in scope:
            envelope["context"] = dict(scope["context"] or {})
        return Run(self.connection, envelope, attributes)

    def current_run(self) -> Run | None:
        """The innermost one that is open around the caller, such as a Temporal activity's."""
        return current_run(self.connection)

    def decide(self, event: Mapping[str, Any]) -> "RuleCommand | None":
        """A step event's first command. None if habitus is away, or refused the event."""
        return finish(self._decide(BLOCKING, event))

    async def adecide(self, event: Mapping[str, Any]) -> "RuleCommand | None":
        return await self._decide(AWAITING, event)

    def publish(self, event: Mapping[str, Any]) -> None:
        """Buffer any event, to be sent in the background. It never waits."""
        self.connection.publish(self._completed(event))

    def answer(self, request_id: str, answer: Answer | str, *, user_id: str | None = None) -> None:
        given = Answer(answer) if isinstance(answer, str) else answer
        self.publish(given.as_event(request_id) | {"user_id": user_id or self.user_id})

    def flush(self, seconds: float = 10) -> bool:
        """Send what is buffered. False if habitus is away, or that took longer."""
        return self.connection.flush(seconds).result()

    async def aflush(self, seconds: float = 10) -> bool:
        return await AWAITING.result(self.connection.flush(seconds))

    def health(self) -> Health:
        link = self.connection.link
        outbox = link.outbox
        return Health(link.breaker.is_away, len(outbox), outbox.dropped, outbox.refused)

    def close(self) -> None:
        """Try for one deadline to send what is buffered, and stop. Python's exit does the same."""
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def declare(self, step: Step, function: Function) -> Declared:
        """For adapters: a step that a rule may fall back to."""
        return self.catalog.add(Declared(step, function))

    async def execute(self, call: Call) -> Any:
        """For adapters: a call in a run of their own."""
        return await load_runtime().execute(call)

    async def call(self, step: Step, function: Function, pace: Pace, *given: Any) -> Any:
        """For adapters: a call in the current run, or else in a run of its own."""
        return await self._call_declared(Declared(step, function), pace, *given)

    async def _call_declared(self, declared: Declared, pace: Pace, *given: Any) -> Any:
        load_runtime().check_halts(self)  # before it has a run to end
        around = current_run(self.connection)
        run = around or self.run()
        error: BaseException | None = None
        try:
            call = Call(self, pace, declared.step, run.envelope).of(declared.function, *given)
            call.run_is_open_here = around is not None and around.is_open_here
            call.variant, call.repeated = declared.variant, hosts.is_being_retried()
            return await self.execute(call)
        except BaseException as raised:
            error = raised
            raise
        finally:
            if around is None:
                run.end(status_after(error))
            elif isinstance(error, Halted):
                around.note_halt(error)

    def _connect(self, settings: "ClientSettings") -> "Connection":
        return load_runtime().connect(settings)

    async def _decide(self, pace: Pace, event: Mapping[str, Any]) -> "RuleCommand | None":
        seconds = self.connection.settings.deadline_seconds
        answer = await pace.result(self.connection.decide(self._completed(event), seconds))
        return load_runtime().as_command(answer)

    def _completed(self, event: Mapping[str, Any]) -> Json:
        """A copy, made here so that what is not JSON is the caller's error, and raised to them."""
        return self.connection.stamped({"user_id": self.user_id, **json.loads(encode(dict(event)))})

    def __getstate__(self) -> Json:
        """Engines pickle tasks for other processes."""
        return vars(self) | {"connection": self.connection.settings}

    def __setstate__(self, state: Json) -> None:
        """Each task brings its own copy, and they share one thread, buffer and breaker."""
        vars(self).update(state)
        own = self._connect(state["connection"])
        own.was_unpickled = True
        self.connection = _unpickled.setdefault(self._identity, own)


_unpickled: dict[str, "Connection"] = {}


@cache
def load_runtime() -> "type[Runtime]":
    """Imported once: Temporal's sandbox would load it anew for a client that is made in there."""
    from habitus.client.runtime import Runtime

    return Runtime
