"""A bare handler on habitus's server stack: one Redis read and one Kafka write."""

import sys
from contextlib import asynccontextmanager

import orjson
import uvicorn
from aiokafka import AIOKafkaProducer
from fastapi import FastAPI, Request, Response
from redis.asyncio import Redis

from habitus.cli.collector import tune_gc

port, kafka, redis_url, prefix = sys.argv[1:]
redis = Redis.from_url(redis_url)


@asynccontextmanager
async def lifespan(app):
    async with AIOKafkaProducer(bootstrap_servers=kafka, enable_idempotence=True) as producer:
        app.state.producer = producer
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/v1/decide")
async def decide(request: Request):
    raw = await request.body()
    event = orjson.loads(raw)
    await redis.get(prefix + event["user_id"])
    await app.state.producer.send_and_wait(prefix + event["type"], raw, event["user_id"].encode())
    reply = {"event_id": event["id"], "verdict": "proceed"}
    return Response(orjson.dumps(reply), media_type="application/json")


tune_gc()
uvicorn.run(app, port=int(port), access_log=False, log_level="warning")
