import json
import os
import uuid

from confluent_kafka import Consumer, Producer

kafka = {"bootstrap.servers": os.environ["HABITUS_KAFKA"]}
prefix, run = os.environ.get("HABITUS_TOPIC_PREFIX", "habitus."), uuid.uuid4().hex
event = {"id": f"{run}.1", "user_id": "ada", "uow_id": run, "step": {"id": "send_invoice"}}

producer = Producer({**kafka, "partitioner": "murmur2_random"})
producer.produce(prefix + "step-started", json.dumps(event), key=event["user_id"])
producer.flush()

consumer = Consumer({**kafka, "group.id": run, "auto.offset.reset": "earliest"})
consumer.subscribe([prefix + "rule-commands"])
while (command := json.loads(consumer.poll().value()))["event_id"] != event["id"]:
    pass
consumer.close()
print(command["verdict"], "-", command["reason"])
