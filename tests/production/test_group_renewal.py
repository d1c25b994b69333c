"""After an error that it did not expect, aiokafka's consumer stays out of its group for good."""

import asyncio

from habitus.engine.topics import Topics
from habitus.streams.clients import new_consumer, running
from tests.support.deployment import eventually
from tests.support.story import Events


async def test_a_worker_that_the_group_refused_tries_again_with_a_new_consumer(deployment):
    topics = Topics(deployment.settings.topic_prefix)
    stranger = new_consumer(deployment.settings, group_id=topics.group)  # with another assignor
    stranger.subscribe([topics.events])
    async with running(stranger):
        worker = deployment.start_worker(wait=False)
        await asyncio.to_thread(eventually, lambda: "the group anew" in worker.log.read_text())
    deployment.command("publish", "-", "--wait", input=[Events().started("a").event], timeout=60)
    assert [command["verdict"] for command in deployment.outputs("rule-commands")] == ["proceed"]
    worker.terminate()
    assert worker.wait(30) == 0
