"""Reading commands from Kafka, for engines that publish their events there."""

import logging
from collections import OrderedDict
from typing import Literal, Self

from pydantic import ValidationError

from habitus.client.extras import needs_extra
from habitus.schemas.errors import Unavailable
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.settings import Settings, load_settings

with needs_extra("kafka"):
    from aiokafka import ConsumerRecord, TopicPartition
    from aiokafka.errors import KafkaError

    from habitus.schemas.kafka import connection_options, raise_if_misconfigured
    from habitus.schemas.kafka_consumer import Consumer

log = logging.getLogger("habitus.client")


class Recent:
    """The latest ids, and no more."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._ids: OrderedDict[str, None] = OrderedDict()

    def is_new(self, seen: str) -> bool:
        if seen in self._ids:
            return False
        self._ids[seen] = None
        if len(self._ids) > self._size:
            self._ids.popitem(last=False)
        return True


class Subscriber:
    """An async context manager that iterates over one tenant's commands, in each user's order.

    A command counts as handled once the next is asked for, or the block is left without an error.
    A repeat of any of the last `remember` commands that this object yielded is dropped.
    """

    def __init__(
        self,
        group: str,
        *,
        tenant: str = "default",
        user_id: str | None = None,
        start: Literal["earliest", "latest"] = "earliest",
        remember: int = 100_000,
        settings: Settings | None = None,
    ) -> None:
        self._group, self._tenant, self._user_id, self._start = group, tenant, user_id, start
        self._settings = settings or load_settings()
        self._recent = Recent(remember)
        self._handled: dict[TopicPartition, int] = {}
        self._fetched: list[ConsumerRecord] = []  # the next one last
        self._in_hand: ConsumerRecord | None = None

    async def __aenter__(self) -> Self:
        self._consumer = Consumer(
            self._settings.topic_prefix + RuleCommand.TOPIC,
            **connection_options(self._settings),
            group_id=self._group,
            auto_offset_reset=self._start,
            enable_auto_commit=False,
            isolation_level="read_committed",
        )
        try:
            await self._consumer.start()
        except BaseException as error:
            await self._consumer.stop()
            if isinstance(error, KafkaError):
                await raise_if_misconfigured(self._consumer)
                raise Unavailable(f"Kafka: {error}") from error
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if error is None:
                self._put_down()
            await self._commit()
        finally:
            await self._consumer.stop()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> RuleCommand:
        while True:
            self._put_down()
            while not self._fetched:
                await self._commit()
                batches = await self._consumer.getmany(timeout_ms=1000, max_records=100)
                self._fetched = [record for batch in batches.values() for record in batch][::-1]
            self._in_hand = self._fetched.pop()
            if (command := self._wanted(self._in_hand)) is not None:
                return command

    def _wanted(self, record: ConsumerRecord) -> RuleCommand | None:
        try:
            command = RuleCommand.model_validate_json(record.value or b"")
        except ValidationError:
            log.warning("%s/%d@%d is no command", record.topic, record.partition, record.offset)
            return None
        ours = command.tenant == self._tenant and self._user_id in (None, command.user_id)
        return command if ours and self._recent.is_new(command.id) else None

    def _put_down(self) -> None:
        if (record := self._in_hand) is not None:
            self._handled[TopicPartition(record.topic, record.partition)] = record.offset + 1
        self._in_hand = None

    async def _commit(self) -> None:
        """An offset that is not committed costs only a repeat."""
        assigned = self._consumer.assignment()
        offsets = {place: offset for place, offset in self._handled.items() if place in assigned}
        self._handled = {}
        if offsets:
            try:
                await self._consumer.commit(offsets)
            except KafkaError as error:
                log.warning("the subscriber's offsets were not committed: %s", error)
