"""What a start under a shared limit costs, while the limit has room for all."""

import time
from collections.abc import Iterator

import httpx

from benchmarks.speed.calls import Server
from benchmarks.speed.check import check_commands
from benchmarks.speed.drain import Figures
from benchmarks.speed.latency import percentiles
from benchmarks.speed.load import Answer, Traffic
from habitus.schemas.envelope import Json
from tests.support.story import Events

TENANT = "gated"
_USERS, _TIMED, _WARM_UP = 1000, 200, 10
# By plugin: the answers to a start. The second has a limit of its user's own.
ANSWERS = {"shared_limit": [Answer("wait", "shared_limit"), Answer()], "own_limit": [Answer()]}


def protection() -> Json:
    return Events().rule("safe", "protect_dependency", {}, "protect", scope="tenant").event


def limits() -> list[Json]:
    story, room = Events(TENANT), {"max_parallel": 10**6}
    for plugin, scope in (("shared_limit", "tenant"), ("own_limit", "user")):
        trigger = {"step_pattern": f"{plugin}_*"}
        story.rule(plugin, "parallel_limit", trigger, "limit", room, scope=scope, user_id="user0")
    return story.events


def traffic(count: int, plugin: str = "shared_limit", users: int = _USERS) -> list[Traffic]:
    """The starts, each of a UOW of its own, and their endings."""
    starts, endings, part = Traffic(), Traffic(), time.time_ns()
    for number in range(count):
        step = {"tenant": TENANT, "user_id": f"user{number % users}", "uow_id": f"{part}.{number}"}
        step |= {"step": {"id": "call", "plugin": plugin, "action": "call"}}
        for some, kind, answers in (
            (starts, "step-started", ANSWERS[plugin]),
            (endings, "step-completed", [Answer()]),
        ):
            some.events.append({"id": f"{step['uow_id']}.{kind}", "type": kind, **step})
            some.expected[some.events[-1]["id"]] = answers
    return [starts, endings]


def start_latency(server: Server, plugin: str) -> Figures:
    """Of one start after another, over HTTP, until it has its verdict."""
    starts, endings = traffic(_WARM_UP + _TIMED, plugin, users=1)
    commands, took, url = [], [], f"http://127.0.0.1:{server.port}"
    with httpx.Client(base_url=url, headers={"X-Tenant": TENANT}, timeout=60) as http:
        for start, ending in zip(starts.events, endings.events, strict=True):
            began = time.perf_counter()
            commands += _commands(http, start)
            took.append(time.perf_counter() - began)
            commands += _commands(http, ending)
    check_commands(starts.expected | endings.expected, commands)
    return percentiles(took[_WARM_UP:])


def _commands(http: httpx.Client, event: Json) -> Iterator[Json]:
    yield (first := http.post("/v1/decide", json=event).raise_for_status().json())
    if first["verdict"] == "wait":
        about = {"uow_id": event["uow_id"], "event_id": event["id"], "wait": 30}
        yield http.get(f"/v1/users/{event['user_id']}/commands", params=about).json()
