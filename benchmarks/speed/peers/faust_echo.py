"""A stock Faust agent: it parses each event and sends one reply."""

import sys

import faust

from habitus.cli.collector import tune_gc

kafka, group, replies_topic, *inputs = sys.argv[1:]
app = faust.App(group, broker=f"kafka://{kafka}", web_enabled=False, topic_disable_leader=True)
replies = app.topic(replies_topic, key_serializer="raw")


@app.agent(app.topic(*inputs, key_serializer="raw"))
async def echo(stream):
    async for key, event in stream.items():
        await replies.send(key=key, value={"event_id": event["id"], "verdict": "proceed"})


tune_gc()
faust.Worker(app, loglevel="warning").execute_from_commandline()
