"""Quix Streams with exactly-once on: one state update and one reply for each event."""

import runpy
import sys
from pathlib import Path

from quixstreams import Application


def count(event, state):
    state.set("events", state.get("events", 0) + 1)
    return {"event_id": event["id"], "verdict": "proceed"}


kafka, group, replies_topic, *inputs = sys.argv[1:]
app = Application(
    broker_address=kafka,
    consumer_group=group,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    loglevel="WARNING",
)
replies = app.topic(replies_topic)
for name in inputs:  # `concat` would order the topics by time, which slows it
    app.dataframe(app.topic(name)).apply(count, stateful=True).to_topic(replies)
# By its path, since Quix has an environment of its own, without habitus.
runpy.run_path(Path(__file__).parents[3] / "cli" / "collector.py")["tune_gc"]()
app.run()
