"""A bare aiokafka loop: it parses each event and sends one reply, with habitus's acks."""

import asyncio
import sys

import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from habitus.cli.collector import tune_gc


async def main(kafka, group, replies_topic, *inputs):
    consumer = AIOKafkaConsumer(
        *inputs, bootstrap_servers=kafka, group_id=group, auto_offset_reset="earliest"
    )
    producer = AIOKafkaProducer(
        bootstrap_servers=kafka, enable_idempotence=True, max_batch_size=256 * 1024
    )
    async with consumer, producer:
        while True:
            for place, records in (await consumer.getmany(timeout_ms=1000)).items():
                for record in records:
                    reply = {"event_id": orjson.loads(record.value)["id"], "verdict": "proceed"}
                    await producer.send(
                        replies_topic, orjson.dumps(reply), record.key, place.partition
                    )


tune_gc()
asyncio.run(main(*sys.argv[1:]))
