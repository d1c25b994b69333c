"""A client whose habitus is in the same process."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, Self, TypeVar, Unpack

from habitus.client.client import Habitus
from habitus.client.connection import Connection
from habitus.client.questions import Ask
from habitus.client.settings import ClientSettings, Options
from habitus.client.transport import encode
from habitus.memory.kernel.context import Reader
from habitus.memory.rules.approvals.queries import ApprovalFilter, inbox, list_approvals
from habitus.memory.rules.queries import list_questions, list_rules
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.policy import Policy
from habitus.testing.clock import SkippingClock
from habitus.testing.transport import TENANT, SimulatedTransport

T = TypeVar("T")
# An outage ends when the test says so, and a question that it forgot fails it instead of hanging.
_FOR_TESTS: Options = {"breaker_seconds": 0, "patience_seconds": 5, "deadline_seconds": 5}


class LocalHabitus(Habitus):
    """A `Habitus` that is answered by the core that the workers run. `policy` sets thresholds."""

    def __init__(
        self,
        user_id: str = "test",
        *,
        ask: Ask | None = None,
        policy: Policy | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._clock = SkippingClock()
        self._transport = SimulatedTransport(policy, self._clock)
        super().__init__(user_id, ask=ask, **(_FOR_TESTS | options))

    @classmethod
    @contextmanager
    def replacing(
        cls, client: Habitus, *, policy: Policy | None = None, **options: Unpack[Options]
    ) -> Iterator[Self]:
        """Inside the block, the program's own client and all its steps are answered locally."""
        real = client.connection
        chosen: Options = {
            "send": real.settings.send,
            "local_decisions": real.settings.local_decisions,
            "without_rules": real.settings.without_rules,
            **options,
        }
        with cls(client.user_id, ask=client.ask, policy=policy, **chosen) as local:
            client.connection = local.connection
            try:
                yield local
            finally:
                client.connection = real

    def apply(self, event: Mapping[str, Any]) -> list[Json]:
        """Apply any event now, and return what it caused. Raises `Refusal` for a bad one."""
        self.flush()
        return self._transport.apply(encode(self._completed(event)))

    def save_rule(self, rule: Mapping[str, Any], *, user_id: str | None = None) -> Json:
        event = {"type": "rule-saved", "user_id": user_id or self.user_id, "rule": dict(rule)}
        saved: Json = next(o["rule"] for o in self.apply(event) if o["type"] == "rule-changed")
        return saved

    def advance(self, span: timedelta) -> None:
        """Move the time on, so that caches, leases and questions run out."""
        self._clock.ahead += span.total_seconds()
        self.apply({"type": "tick"})

    def now(self) -> datetime:
        """The time that steps and rules go by, for a fake service to be down by."""
        return datetime.fromtimestamp(self._clock.now(), UTC)

    def pause(self, plugin: str, span: timedelta | None = None) -> None:
        """Until `resume`, or for that span, which a step that is held does not really wait for."""
        self.apply({"type": "dependency-paused", "plugin": plugin})
        if span is not None:
            self._transport.resume_at(plugin, self._clock.now() + span.total_seconds())

    def resume(self, plugin: str) -> None:
        self.apply({"type": "dependency-resumed", "plugin": plugin})

    @contextmanager
    def away(self) -> Iterator[None]:
        """An outage. What was buffered meanwhile has arrived when the block ends.

        As with a server, the rules go on holding for the users who have had a step before it.
        """
        self.flush()
        copies = self.connection.copies
        if wanted := copies.wanted():
            copies.take(wanted, self._transport.copies_now(wanted))
        self._transport.away = True
        try:
            yield
        finally:
            self.flush()  # the client's thread must meet the block's events during the outage
            self._transport.away = False
            self.flush()

    @property
    def delays(self) -> list[float]:
        """The seconds that steps were told to wait, and did not."""
        return list(self._clock.delays)

    def events(self, event_type: str | None = None) -> list[Json]:
        """What habitus was sent."""
        return self._of_type(self._transport.events, event_type)

    def outputs(self, output_type: str | None = None) -> list[Json]:
        return self._of_type(self._transport.outputs, output_type)

    def verdicts(self) -> list[str]:
        return [command["verdict"] for command in self.outputs(RuleCommand.TYPE)]

    def rules(self, user_id: str | None = None) -> list[Json]:
        """With the shared ones."""
        return self._read(lambda reader: list_rules(reader, user_id, with_shared=True))

    def questions(self, user_id: str | None = None) -> list[Json]:
        """Those that are open."""
        return self._read(lambda reader: list_questions(reader, user_id))

    def inbox(self, person: str) -> list[Json]:
        """The open approvals, of any user, that this person may answer."""
        return self._read(lambda reader: inbox(reader, person))

    def answer_as(
        self, person: str, question: Mapping[str, Any], choice: str, comment: str | None = None
    ) -> list[Json]:
        """`question` is one of `inbox` or `questions`. Raises `Refusal` if they may not."""
        about = {name: question[name] for name in ("user_id", "request_id")}
        answer = {"choice": choice, "decided_by": person, "comment": comment}
        return self.apply({"type": "decision-made", **about, **answer})

    def approvals(self, user_id: str | None = None) -> list[Json]:
        """The record, newest first."""
        return self._read(lambda reader: list_approvals(reader, ApprovalFilter(user_id=user_id)))

    def _of_type(self, messages: list[Json], wanted: str | None) -> list[Json]:
        self.flush()
        return [message for message in list(messages) if wanted in (None, message.get("type"))]

    def _read(self, query: Callable[[Reader], T]) -> T:
        self.flush()
        with self._transport.lock:
            return self._transport.simulator.read(TENANT, query)

    def _connect(self, settings: ClientSettings) -> Connection:
        transport = self._transport
        return Connection(settings, lambda: transport, self._clock)
