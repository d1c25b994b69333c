"""What the client adds to a decorated step that does nothing, and what tenacity adds."""

import statistics
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

import httpx
import orjson
import psutil
import tenacity

from benchmarks.speed import rulebook
from benchmarks.speed.calls import Server
from benchmarks.speed.check import BenchmarkError, check_commands
from benchmarks.speed.drain import Figures
from benchmarks.speed.load import Answer
from habitus.client import Habitus
from habitus.engine.topics import Topics
from habitus.schemas.clock import wall_clock
from habitus.schemas.envelope import Json
from habitus.service.session import Session
from tests.support.deployment import Deployment

STEPS = {"local": 5000, "asking": 300, "local_with_run": 300, "tenacity": 5000}
_WARM_UP, _CHANGES = 20, 10
_BETWEEN_CHANGES, _LONGEST_CHANGE = 0.2, 60  # seconds
_EVENTS_OF_A_STEP = ("step-started", "step-completed", "uow-completed")


def nothing(order: int) -> None:
    pass


def tenacity_cost(steps: int) -> Figures:
    retried = tenacity.retry(stop=tenacity.stop_after_attempt(3))(nothing)
    return {"added_us": _added_us(retried, steps, lambda: True)}


def step_cost(deployment: Deployment, server: Server, way: str) -> Figures:
    """Each step is a unit of work by itself, of a user who has 50 rules. The time runs until
    the server has taken the last event, with the worker at work on the same cores.

    `local_with_run` puts each in a `with` block, whose end waits until its events are sent.
    """
    url, user_id = f"http://127.0.0.1:{server.port}", rulebook.user_id(0)
    steps, local = STEPS[way], way != "asking"
    with Habitus(user_id, api_url=url, local_decisions=local, deadline_seconds=30) as habitus:
        step = habitus.step("crm", "nothing", effect="read")(nothing)
        if way == "local_with_run":
            step = partial(_in_a_run, habitus, step)
        for number in range(_WARM_UP):
            step(number)
        habitus.flush()
        _until_applied(url, user_id)
        since, processes = wall_clock(), {"client": psutil.Process(), "server": server.process}
        before = {name: _own_cpu(process) for name, process in processes.items()}
        added = _added_us(step, steps, lambda: habitus.flush(60))
        cpu = {f"{n}_us": (_own_cpu(p) - before[n]) / steps * 1e6 for n, p in processes.items()}
    _until_applied(url, user_id)
    topics = Topics(deployment.settings.topic_prefix)
    events, commands = (
        _read(deployment, names, since)
        for names in (topics.inputs, [topics.output_of["rule-command"]])
    )
    check_recorded(events, commands, steps, local=local)
    return {"added_us": added, **cpu, **(change_delay(url) if way == "local" else {})}


def change_delay(url: str) -> Figures:
    """From sending a rule to the server until the first step of another client's that obeys it."""
    user_id, took = f"follower{time.time_ns()}", []
    with (
        Habitus(user_id, api_url=url, deadline_seconds=30) as habitus,
        httpx.Client(base_url=url, timeout=60) as http,
    ):
        step = habitus.step("crm", "changing", effect="read")(lambda: None)
        step()
        asked = _asked(http)
        for number in range(_CHANGES):
            time.sleep(_BETWEEN_CHANGES)  # so that the client's poll is waiting
            rule = {
                "id": "changing",
                "rule_type": "data_fallback",
                "trigger_condition": {"step_pattern": "crm_changing"},
                "action": {"type": "fallback", "params": {"default": number}},
            }
            event = {"id": str(number), "type": "rule-saved", "user_id": user_id, "rule": rule}
            began = time.perf_counter()
            http.post("/v1/events", json=event).raise_for_status()
            while step() != number:
                if time.perf_counter() - began > _LONGEST_CHANGE:
                    raise BenchmarkError("a change of rules did not reach the client")
                time.sleep(0.002)
            took.append((time.perf_counter() - began) * 1000)
        if _asked(http) != asked:
            raise BenchmarkError("the client asked, and did not follow the changes")
    _until_applied(url, user_id)
    return {"change_ms": statistics.median(took), "slowest_change_ms": max(took)}


def check_recorded(events: list[Json], commands: list[Json], steps: int, *, local: bool) -> None:
    events = [event for event in events if event["type"] in _EVENTS_OF_A_STEP]
    if (counts := Counter(e["type"] for e in events)) != dict.fromkeys(_EVENTS_OF_A_STEP, steps):
        raise BenchmarkError(f"{steps} steps left these events: {dict(counts)}")
    answered = [event for event in events if "step" in event]
    check_commands({event["id"]: [Answer()] for event in answered}, commands)
    if any(("client_verdict" in event) != local for event in answered):
        raise BenchmarkError(f"some steps were {'not ' * local}decided in the client")
    if any("client_verdict" in command for command in commands):
        raise BenchmarkError("the stream did not bear out a verdict of the client's")


def _in_a_run(habitus: Habitus, step: Callable[[int], None], number: int) -> None:
    with habitus.run():
        step(number)


def _added_us(step: Callable[[int], None], steps: int, flush: Callable[[], bool]) -> float:
    def seconds(function: Callable[[int], None]) -> float:
        began = time.perf_counter()
        for number in range(steps):
            function(number)
        if function is step and not flush():
            raise BenchmarkError("the client could not send its events")
        return time.perf_counter() - began

    return (seconds(step) - seconds(nothing)) / steps * 1e6


def _asked(http: httpx.Client) -> list[str]:
    lines = http.get("/metrics").raise_for_status().text.splitlines()
    return [line for line in lines if line.startswith("habitus_decide_total")]


def _own_cpu(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def _until_applied(url: str, user_id: str) -> None:
    last = {"id": str(time.time_ns()), "type": "cache-invalidated", "user_id": user_id, "name": "x"}
    httpx.post(f"{url}/v1/events?wait=true", json=last, timeout=60).raise_for_status()


def _read(deployment: Deployment, topics: list[str], since: int) -> list[Json]:
    async def read(session: Session) -> list[Json]:
        return [
            orjson.loads(one.value) async for one in session.backend.log.read_since(topics, since)
        ]

    return deployment.connected(read)
