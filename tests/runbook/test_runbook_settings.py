"""The cures that are settings."""

import orjson
import psutil

from habitus.engine.outbox import Send, pack
from habitus.engine.publishing import Outgoing
from habitus.service import operations
from tests.support.deployment import Deployment, eventually
from tests.support.story import Events


def test_a_smaller_cache_takes_less_memory(services, tmp_path_factory):
    story = Events()
    for number in range(20_000):
        story.started("a", user_id=f"u{number}")

    def growth(**variables):
        with Deployment(services, tmp_path_factory.mktemp("cache"), 1) as site:
            worker = psutil.Process(site.start_worker(**variables).pid)
            before = worker.memory_info().rss
            site.command("publish", "-", input=story.events)
            eventually(lambda: site.connected(lambda s: operations.lag(s.backend)).total == 0)
            print(variables, before, worker.memory_info().rss)
            return worker.memory_info().rss - before

    assert growth(HABITUS_CACHE_ROWS="1000") < 0.75 * growth()


def test_an_output_larger_than_the_setting(deployment):
    def start_with_output(name, **variables):
        output = orjson.dumps({"id": name, "text": "x" * 1_500_000})
        left = pack([Send(deployment.topic("replies"), "ada", output)])
        deployment.sql("INSERT INTO outbox VALUES ('user/0', 'kafka', 0, $1)", left)
        worker = deployment.start_worker(**variables)
        eventually(lambda: not deployment.sql("SELECT 1 FROM outbox WHERE sink = 'kafka'"))
        worker.terminate()
        worker.wait()

    start_with_output("one", HABITUS_MAX_RECORD_BYTES="1048576", HABITUS_MAX_EVENT_BYTES="500000")
    start_with_output("two", HABITUS_MAX_RECORD_BYTES="2097152")
    assert [one["id"] for one in deployment.outputs("replies")] == ["two"]
    assert deployment.sql("SELECT count(*) FROM parked") == [(1,)]


def test_two_workers_under_one_id(deployment):
    story = Events()

    def fencings():
        logs = (worker.log.read_text() for worker in deployment.processes)
        return sum(log.count("another worker has taken") for log in logs)

    async def send_some(session):
        for _ in range(20):
            event = Outgoing.of(orjson.dumps(story.started("a").event))
            await session.backend.publisher.apply([event])

    def is_fenced_under_load():
        before = fencings()
        deployment.connected(send_some)
        return fencings() > before

    _, twin = (deployment.start_worker(HABITUS_WORKER_ID="one") for _ in range(2))
    eventually(is_fenced_under_load, 30)
    twin.kill()
    deployment.start_worker(HABITUS_WORKER_ID="two")
    is_fenced_under_load()  # the hand-over
    assert not any(is_fenced_under_load() for _ in range(5))
