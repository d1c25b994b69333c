"""Forks, pickles, closes and the end of the process."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from habitus.client import Habitus
from tests.support.clients import Flaky, run_python
from tests.support.deployment import eventually

NOTE = {"type": "cache-invalidated", "name": "x"}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_client_works_after_a_fork_a_pickle_and_a_close(server):
    def send(client, name):
        client.publish(NOTE | {"id": name})
        client.close()

    with Habitus("ada", api_url=server.url) as habitus:
        habitus.flush()
        child = multiprocessing.get_context("fork").Process(target=send, args=[habitus, "fork"])
        child.start()
        child.join(30)
        send(pickle.loads(pickle.dumps(habitus)), "pickle")
        send(habitus, "first")
        send(habitus, "reopened")
    assert [event["id"] for event in server.accepted] == ["fork", "pickle", "first", "reopened"]


def test_the_import_is_light_and_events_are_sent_when_python_exits(server):
    script = (
        "import sys; from habitus.client import Habitus\n"
        "habitus = Habitus('ada'); habitus.publish({'id': 'last'}); print(*sys.modules)"
    )
    done = run_python("-P", "-c", script, HABITUS_API_URL=server.url, HABITUS_DEADLINE_SECONDS="30")
    heavy = {"aiokafka", "asyncpg", "fastapi", "faust", "habitus.memory", "numpy", "redis"}
    assert not heavy & set(done.stdout.split())
    assert [event["id"] for event in server.accepted] == ["last"]


def test_events_for_a_named_host_are_sent_when_python_exits(server):
    script = (
        "import atexit; from habitus.client import Habitus\n"
        "habitus = Habitus('ada'); habitus.flush()\n"
        "atexit.register(habitus.publish, {'id': 'last'})"
    )
    url = f"http://localhost:{server.server_port}"
    run_python("-P", "-c", script, HABITUS_API_URL=url, HABITUS_DEADLINE_SECONDS="30")
    assert [event["id"] for event in server.accepted] == ["last"]


def test_a_name_look_up_that_hangs_lets_python_exit(server):
    script = (
        "import socket, threading; from habitus.client import Habitus\n"
        "socket.getaddrinfo = lambda *args, **kwargs: threading.Event().wait()\n"
        "Habitus('ada').step('mail', 'send')(print)('ran')"
    )
    url = f"http://localhost:{server.server_port}"
    done = run_python("-P", "-c", script, HABITUS_API_URL=url, HABITUS_DEADLINE_SECONDS="0.2")
    assert done.stdout == "ran\n"


def test_a_step_gets_its_verdict_though_another_thread_closes_the_client(server):
    with Habitus("ada", api_url=server.url) as habitus, ThreadPoolExecutor() as pool:

        def skip_after_a_close():
            closing = habitus.connection._background
            pool.submit(habitus.close)
            eventually(lambda: not closing.is_alive)
            return {"verdict": "skip"}

        server.command = skip_after_a_close
        assert habitus.step("mail", "send", skipped="skipped")(Flaky().__call__)() == "skipped"


def test_a_step_waits_on_though_another_thread_closes_the_client(habitus):
    with ThreadPoolExecutor() as pool:
        refund = pool.submit(habitus.step("bank", "refund", approval=True)(Flaky().__call__))
        (question,) = eventually(habitus.questions)
        habitus.close()
        habitus.answer(question["request_id"], "approve")
        assert refund.result() == "done"


def test_a_client_with_decorated_steps_can_be_pickled(server):
    script = (
        "import pickle, cloudpickle; from habitus.client import Habitus\n"
        "habitus = Habitus('ada')\n"
        "@habitus.step('mail')\n"
        "def send(): return 'sent'\n"
        "for way in pickle, cloudpickle:\n"
        "    copy = pickle.loads(way.dumps(habitus))\n"
        "    print(pickle.loads(way.dumps(copy)).steps['mail_send'].function())"
    )
    assert run_python("-P", "-c", script, HABITUS_API_URL=server.url).stdout == "sent\nsent\n"
    assert server.requests == []
