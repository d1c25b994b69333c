"""The other tenant, which asks at a steady rate, and times and checks each answer."""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import orjson

from benchmarks.fairness.scenes import USER, Script
from benchmarks.speed.broker import PARTITIONS, Engine, Reader, Record
from benchmarks.speed.check import BenchmarkError
from benchmarks.speed.latency import sleep_until
from habitus.engine.topics import Topics
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import MemoryView, RuleCommand
from habitus.schemas.partitions import partition_of, role_key
from tests.support.rules import skip

_RATE = 80  # questions a second
_PATIENCE_SECONDS = 60
_MEMORY = {"tax": {"value": "Y", "context_type": "ACTOR", "confidence_score": 0.5}}


def record_of(event: Json, topics: Topics) -> Record:
    key = event.get("user_id", "").encode()
    return Record(topics.for_type(event["type"]), key, orjson.dumps(event), event["id"])


def _name(stem: str, key_of: Callable[[str], str], beside: str, same: bool) -> str:
    partition = partition_of(beside, PARTITIONS)
    names = (f"{stem}{number}" for number in itertools.count())
    return next(n for n in names if (partition_of(key_of(n), PARTITIONS) == partition) == same)


class Bystander:
    """It has a user and a role on the partitions of the wide work, and two on others."""

    def __init__(self, kafka: str, topics: Topics, wide_tenant: str, wide_role: str) -> None:
        self._kafka, self._topics = kafka, topics
        self.script = script = Script(f"beside-{wide_tenant}")
        self._places = {}
        for place, same in (("same", True), ("other", False)):
            user = _name("user", str, USER, same)
            beside = role_key(wide_tenant, wide_role)
            role = _name("role", lambda name: role_key(script.tenant, name), beside, same)
            self._places[place] = user, role
            skip(script, "r", "check", user_id=user)
            script.teach(user, role_id=role, tax="Y")

    def __enter__(self) -> "Bystander":
        """Connects, and asks for a while, so that no timed question waits for a connection."""
        topics = (self._topics.output_of[output.TYPE] for output in (RuleCommand, MemoryView))
        self._engine = Engine(self._kafka, 0)
        self._readers = [Reader(self._kafka, topic) for topic in topics]
        for reader in self._readers:
            reader.listen()
        self.ask_until(lambda: time.sleep(1))
        return self

    def __exit__(self, *error: object) -> None:
        for reader in self._readers:
            reader.close()
        del self._engine

    def ask_until(self, work: Callable[[], object]) -> dict[str, list[float]]:
        """By kind of question: the seconds from when each was due to be sent until its answer."""
        asked, sent = dict[str, tuple[str, float]](), Future[int]()
        with ThreadPoolExecutor(2) as pool:
            listening, working = pool.submit(self._receive, sent), pool.submit(work)
            start = time.perf_counter()
            try:
                for number, (kind, event) in enumerate(self._questions()):
                    sleep_until(due := start + number / _RATE)
                    asked[event["id"]] = kind, due
                    self._engine.send(record_of(event, self._topics))
                    if working.done():
                        break
                self._engine.flush()
            finally:
                sent.set_result(len(asked))
            working.result()
            answered = listening.result()
        seconds: dict[str, list[float]] = {}
        for event_id, (kind, due) in asked.items():
            seconds.setdefault(kind, []).append(answered[event_id] - due)
        return seconds

    def _questions(self) -> Iterator[tuple[str, Json]]:
        for place, (user, role) in itertools.cycle(self._places.items()):
            step = self.script.started("check", user_id=user)
            yield f"step, {place} partition", step.event
            yield f"checkout, {place} partition", self.script.check_out(user, role_id=role).event

    def _receive(self, sent: Future[int]) -> dict[str, float]:
        answered: dict[str, float] = {}
        ours, latest = f'"{self.script.tenant}"'.encode(), time.perf_counter()
        while not sent.done() or len(answered) < sent.result():
            if time.perf_counter() > latest + _PATIENCE_SECONDS:
                raise BenchmarkError("an answer to the other tenant never came")
            for reader in self._readers:
                while (message := reader.poll(0.001)) is not None:
                    if ours in message.value():
                        answer, latest = orjson.loads(message.value()), time.perf_counter()
                        if answer.get("verdict") != "skip" and answer.get("memory") != _MEMORY:
                            raise BenchmarkError(f"the other tenant got a wrong answer: {answer}")
                        answered.setdefault(answer["caused_by"], latest)
        return answered
