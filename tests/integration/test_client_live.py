"""The client, its long poll and its subscriber, through the real API, Kafka and a worker."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest

from habitus.client import Habitus, Rejected
from habitus.client.subscriber import Subscriber
from habitus.memory.rules.queries import list_questions
from habitus.streams.clients import new_producer, running
from tests.support.clients import check_example_learns, check_example_without_habitus, rule
from tests.support.deployment import eventually


def client(live, user_id="ada", **options):
    url = live.deployment.api_url
    return Habitus(user_id, api_url=url, tenant=live.tenant, deadline_seconds=30, **options)


def further(live, asked, **query):
    about = {"uow_id": asked.event["uow_id"], "event_id": asked.id}
    return live.http.get("/v1/users/ada/commands", params=about | query)


def test_the_plain_example_learns_to_recover(live):
    check_example_learns("plain_client", live, "plain-example")


def test_the_plain_example_runs_with_habitus_stopped():
    check_example_without_habitus("plain_client")


def test_a_long_poll_gives_each_further_command(live):
    step = {"id": "pay", "type": "human_approval"}
    asked = live.started(step, data={}, expects=["note"])
    assert further(live, asked).status_code == 204
    with ThreadPoolExecutor() as pool:
        polling = pool.submit(further, live, asked, wait=30)
        second = live.answer(asked, "continue").one("rule-command")
        assert polling.result().json() == second and second["verdict"] == "ask"
    assert further(live, asked, number=3, wait=0.1).status_code == 204
    live.answer(asked, "approve", request_id=second["params"]["request_id"])
    assert further(live, asked, number=3, wait=30).json()["verdict"] == "approve"
    assert further(live, asked, number=1).json() == asked.command


def test_a_long_poll_says_when_no_command_will_come(live):
    asked = live.approval("pay")
    live.end(asked.event["uow_id"], "CANCELLED")
    assert further(live, asked, wait=30).json()["reason"] == "not_found"


def test_a_long_poll_shows_nothing_of_another_tenant_and_refuses_nonsense(live):
    asked = live.approval("pay")
    with live.deployment.as_new_tenant() as other:
        assert further(other, asked, number=1).status_code == 204
    for query in ({"wait": "nan"}, {"wait": 31}, {"number": 10**30}, {"event_id": ""}):
        assert further(live, asked, **query).status_code == 422


@pytest.mark.parametrize("user_id", ["team/zoë", ".."])
def test_an_approval_waits_for_the_inbox_and_sends_only_its_bound(live, user_id):
    with client(live, user_id, send="needed") as habitus, ThreadPoolExecutor() as pool:
        refund = habitus.step("bank", "refund", approval=True, bound_by="amount")(
            lambda amount, card: "paid"
        )
        waiting = pool.submit(refund, 20, "a secret card")
        (question,) = eventually(lambda: open_questions(live, user_id))
        assert question["bound_value"] == 20
        habitus.answer(question["request_id"], "approve")
        assert waiting.result() == "paid"
        habitus.ask = lambda question: "reject"
        with pytest.raises(Rejected):
            refund(30, "a secret card")
    assert "secret card" not in str(live.deployment.outputs("step-started"))


def open_questions(live, user_id):
    return live.read(lambda reader: list_questions(reader, user_id))


async def test_async_steps_keep_to_a_limit_and_are_cached(live):
    live.send("rule-saved", rule=rule("parallel_limit", "*", "limit", {"max_parallel": 1}))
    live.send("rule-saved", rule=rule("cache_result", "*", "cache"))
    trace = []
    with client(live) as habitus:

        @habitus.step("sums")
        async def double(number):
            trace.append("in")
            await asyncio.sleep(0.2)
            trace.append("out")
            return number * 2

        async with habitus.run():
            assert await asyncio.gather(*map(double, range(3))) == [0, 2, 4]
            assert await double(2) == 4
    assert trace == ["in", "out"] * 3


async def test_the_subscriber_drops_repeats_and_goes_on_where_its_group_stopped(live):
    def subscriber():
        return Subscriber(live.tenant, tenant=live.tenant, settings=live.deployment.settings)

    first = live.started("a").command
    async with running(new_producer(live.deployment.settings)) as producer:
        topic = live.deployment.topic("rule-commands")
        await producer.send_and_wait(topic, orjson.dumps(first), key=b"ada")
    second, third = live.started("b").command, live.started("c").command

    with pytest.raises(ZeroDivisionError):
        async with subscriber() as commands:
            assert [(await anext(commands)).id for _ in range(3)] == [
                command["id"] for command in (first, second, third)
            ]
            raise ZeroDivisionError  # while the third is being handled
    async with subscriber() as commands:
        assert (await anext(commands)).id == third["id"]
