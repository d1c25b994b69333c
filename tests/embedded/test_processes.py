"""Users' programs with the real client, several at a time on one file."""

import asyncio
import os
import pickle
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from habitus.client import Habitus, Stopped
from habitus.memory.rules.queries import RuleFilter, list_rules
from tests.support.deployment import eventually
from tests.support.embedded import printed
from tests.support.story import Events

LEARNER = """
import sys
from habitus.client import Habitus, Stopped
habitus = Habitus("ada", database=sys.argv[1], ask=lambda question: print("asked") or "stop")
try:
    habitus.step("inbox", "list", expects_output=["mails"])(lambda: {"mails": []})()
except Stopped:
    print("stopped")
"""
# It says which steps were acknowledged. Its successor begins a little before its last.
COUNTER = """
import sys
from habitus.client import Habitus
name, first = sys.argv[1], int(sys.argv[2])
habitus = Habitus("ada")
for number in range(first, 10**6):
    step = {"uow_id": f"{name}-{number}", "step": {"id": "pay"}}
    assert habitus.decide({"id": f"{name}-{number}", "type": "step-started", **step}).rule_id
    habitus.publish({"id": f"{name}-{number}-end", "type": "step-completed", **step})
    assert habitus.flush()
    print(number, flush=True)
"""
LIMITED = """
import os, sys, time
from habitus.client import Habitus
habitus = Habitus("ada")

@habitus.step("bank")
def pay():
    began = time.monotonic()
    time.sleep(0.03)
    print(began, time.monotonic())

print(flush=True)
input()
for _ in range(5):
    pay()
"""
FORKING = """
import multiprocessing, os, sys
from habitus.client import Habitus
habitus = Habitus("ada")
gone, alive = os.pipe()

def work(name):
    for _ in range(10):
        assert habitus.decide({"type": "step-started", "uow_id": name, "step": {"id": name}})

def outlive(name):
    os.close(alive)
    work(name)
    os.read(gone, 1)
    work(name)

work("parent")
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(work, ["pool", "pool"])
if os.fork():
    work("parent")
else:
    outlive("orphan")
    os._exit(0)
"""


def commands(deployment):
    return deployment.outputs("rule-commands")


def test_a_rule_learned_in_one_process_answers_in_the_next(deployment):
    assert printed(deployment.python(LEARNER, deployment.path)).split() == ["asked", "stopped"]
    with Habitus("ada", database=deployment.path, ask=pytest.fail) as habitus:
        empty = habitus.step("inbox", "list", expects_output=["mails"])(lambda: {"mails": []})
        with pytest.raises(Stopped):
            empty()
    assert deployment.path.stat().st_mode & 0o777 == 0o600


def test_four_processes_that_are_killed_at_random_lose_and_double_nothing(deployment):
    story = Events()
    story.rule("counted", "conditional_skip", {"step_pattern": "pay"}, "skip")
    deployment.apply(story.events)

    def live_and_die(name):
        dice, acknowledged = random.Random(name), -1
        for _ in range(3):
            process = deployment.python(COUNTER, name, max(0, acknowledged - 2))
            said = [process.stdout.readline() for _ in range(dice.randrange(5, 25))]
            time.sleep(dice.random() / 50)
            process.kill()
            said += process.stdout.readlines()
            assert (process.wait(), process.stderr.read()) == (-9, "")
            acknowledged = int(said[-1])
        return {f"{name}-{number}" for number in range(acknowledged + 1)}

    with ThreadPoolExecutor(4) as pool:
        acknowledged = set().union(*pool.map(live_and_die, "abcd"))

    assert deployment.sql("PRAGMA integrity_check") == [("ok",)]
    answered = [command["event_id"] for command in commands(deployment)]
    assert answered == [event["id"] for event in deployment.outputs("events")[1:]]
    assert len(set(answered)) == len(answered) <= 2 * (len(acknowledged) + 4)
    assert set(answered) >= {*acknowledged, *(f"{one}-end" for one in acknowledged)}
    (rule,) = deployment.read(lambda reader: list_rules(reader, "ada", RuleFilter()))
    assert rule["applied_count"] == sum(not one.endswith("end") for one in answered)


def test_a_limit_holds_across_processes_that_made_the_file_at_once(deployment):
    at_once = f"import habitus.client.embedded\nprint(flush=True)\ninput()\n{LIMITED}"
    four = [deployment.python(at_once) for _ in range(4)]

    def all_go_on(first=lambda: None):
        for process in four:
            assert process.stdout.readline(), process.stderr.read()
        first()
        for process in four:
            print(file=process.stdin, flush=True)

    story = Events()
    story.rule("two", "parallel_limit", {"step_pattern": "bank*"}, "limit", {"max_parallel": 2})
    all_go_on()
    all_go_on(lambda: deployment.apply(story.events))
    spans = [[*map(float, line.split())] for one in four for line in printed(one).splitlines()]
    assert len(spans) == 20
    assert max(sum(began <= at < ended for began, ended in spans) for at, _ in spans) <= 2
    assert "wait" in {command["verdict"] for command in commands(deployment)}


def test_events_that_are_buffered_when_python_exits_arrive(deployment):
    program = """
from habitus.client import Habitus
habitus = Habitus("ada")
for number in range(3000):
    habitus.publish({"type": "step-started", "uow_id": str(number), "step": {"id": "a"}})
"""
    printed(deployment.python(program))
    assert len(commands(deployment)) == 3000


def test_forked_children_go_on_after_their_parent_has_ended(deployment):
    printed(deployment.python(FORKING))  # the orphan holds the pipes to its end
    steps = Counter(command["uow_id"] for command in commands(deployment))
    assert steps == {"parent": 20, "pool": 20, "orphan": 20}
    assert deployment.sql("PRAGMA integrity_check") == [("ok",)]


async def test_threads_tasks_and_a_pickled_copy_share_the_file(deployment, monkeypatch):
    monkeypatch.chdir(deployment.folder)
    with Habitus("ada", database=deployment.path.name) as habitus:
        monkeypatch.chdir(os.sep)
        pickled = pickle.dumps(habitus)

        @habitus.step("crm")
        async def get(number):
            return number

        put = habitus.step("crm", "put")(lambda number: number)
        calls = [*map(get, range(8)), *(asyncio.to_thread(put, n) for n in range(8))]
        assert await asyncio.gather(*calls) == [*range(8)] * 2
        with pickle.loads(pickled) as copy:
            assert copy.step("crm", "copied")(lambda: 5)() == 5
    assert len(commands(deployment)) == 2 * 17


def test_a_step_waits_out_a_neighbours_long_transaction(deployment, open_story):
    story = open_story()
    story.rule("r", "conditional_skip", {"step_pattern": "pay"}, "skip")
    with Habitus("ada", database=deployment.path) as habitus, ThreadPoolExecutor() as pool:
        with story.file.writing():
            step = {"type": "step-started", "uow_id": "u", "step": {"id": "pay"}}
            waiting = pool.submit(habitus.decide, step)
            time.sleep(2.2)  # beyond the deadline for a server
        assert waiting.result().verdict == "skip"


def test_a_closed_client_leaves_no_thread_and_no_file_but_the_database(deployment):
    before, habitus = set(threading.enumerate()), Habitus("ada", database=deployment.path)
    for _ in range(2):
        habitus.step("crm", "get")(lambda: 1)()
        habitus.close()
    eventually(lambda: set(threading.enumerate()) <= before, 5)
    assert list(deployment.folder.iterdir()) == [deployment.path]


def test_the_client_loads_no_engine_and_a_file_needs_no_driver_of_a_service(deployment):
    program = """
import sys
from habitus.client import Habitus
print(*(name for name in sys.modules if name.startswith(("habitus.engine", "habitus.memory"))))
Habitus("ada").step("crm", "get")(lambda: 1)()
print(*{"aiokafka", "asyncpg", "redis", "faust"} & sys.modules.keys())
"""
    assert printed(deployment.python(program)).split() == []
    assert len(commands(deployment)) == 2
