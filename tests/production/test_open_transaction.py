"""A producer leaves a transaction open, and the runbook's cure ends it."""

import httpx
import orjson
from confluent_kafka import Producer
from prometheus_client.parser import text_string_to_metric_families

from habitus.schemas.partitions import partition_of
from habitus.service import operations
from tests.support.deployment import eventually
from tests.support.story import Events


def test_what_waits_behind_an_open_transaction_is_lag_and_the_log_says_where(deployment):
    worker = deployment.start_worker(wait=False, HABITUS_STALL_SECONDS="2")
    topic, partition, story = deployment.topic("events"), partition_of("ada", 3), Events()
    plain = {"bootstrap.servers": deployment.settings.kafka}
    holder, producer = Producer(plain | {"transactional.id": deployment.name}), Producer(plain)
    holder.init_transactions(60)
    holder.begin_transaction()
    for sender, events in ((holder, 1), (producer, 100)):
        for _ in range(events):
            sender.produce(topic, orjson.dumps(story.started("a").event), "ada", partition)
        sender.flush(30)
    deployment.start_api()

    def gauge(name):
        text = httpx.get(f"{deployment.api_url}/metrics", timeout=60, verify=False).text
        families = (one for one in text_string_to_metric_families(text) if one.name == name)
        return {s.labels["lane"]: s.value for one in families for s in one.samples if s.value}

    def lag():
        return deployment.connected(lambda session: operations.lag(session.backend)).total

    assert eventually(lambda: gauge("habitus_lag_records")) == {f"user/{partition}": 101}
    assert list(eventually(lambda: gauge("habitus_lag_seconds"))) == [f"user/{partition}"]
    assert lag() == 101
    where = f"transaction is open at {topic} partition {partition} offset 0"
    eventually(lambda: where in worker.log.read_text())
    assert not deployment.outputs("rule-commands")

    # As `kafka-transactions.sh forceTerminateTransaction` does.
    Producer(plain | {"transactional.id": deployment.name}).init_transactions(60)
    eventually(lambda: len(deployment.outputs("rule-commands")) == 100)
    eventually(lambda: lag() == 0)
