"""Record batches written byte by byte, to hold what no Python producer would send."""

import asyncio
import struct
from typing import NamedTuple

import cramjam
from aiokafka import TopicPartition, codec
from aiokafka.errors import for_code
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.util import calc_crc32c, encode_varint

from habitus.streams.clients import new_producer, running
from tests.support.deployment import run

CODECS = {
    "none": (0, bytes),
    "gzip": (1, lambda raw: codec.gzip_encode(raw, 1)),
    "snappy": (2, codec.snappy_encode),
    "raw snappy": (2, cramjam.snappy.compress_raw),
    "lz4": (3, lambda raw: codec.lz4_encode(raw, 1)),
    "zstd": (4, codec.zstd_encode),
}


class Raw(NamedTuple):
    value: bytes | None
    headers: list[tuple[bytes, bytes | None]] | tuple = ()
    key: bytes | None = None


def varint(number):
    written = bytearray()
    encode_varint(number, written.append)
    return bytes(written)


def _field(raw):
    return varint(-1) if raw is None else varint(len(raw)) + raw


def record_bytes(delta, record):
    headers = [_field(name) + _field(value) for name, value in record.headers]
    parts = [b"\0\0", varint(delta), _field(record.key), _field(record.value), varint(len(headers))]
    return _field(b"".join(parts + headers))


def batch_of(records, compression="none", **fields):
    number, compress = CODECS[compression]
    body = compress(b"".join(record_bytes(*one) for one in enumerate(records)))
    return framed(bytes(body), len(records), number, **fields)


def framed(body, count, attributes=0, *, base=0, time=1_800_000_000_000, producer=-1):
    checked = struct.pack(">hiqqqhii", attributes, count - 1, time, time, producer, -1, -1, count)
    checked += body
    return struct.pack(">qiibI", base, len(checked) + 9, -1, 2, calc_crc32c(checked)) + checked


def append(settings, *batches):
    """Each is a topic, a partition and its bytes. Returns their first offsets."""

    async def send_one(producer, topic, partition, batch):
        await producer.partitions_for(topic)
        leader = producer.client.cluster.leader_for_partition(TopicPartition(topic, partition))
        request = ProduceRequest(None, -1, 30_000, [(topic, [(partition, batch)])])
        for _ in range(300):  # a new topic's leader takes a moment
            ((_, ((_, error, offset, *_),)),) = (await producer.client.send(leader, request)).topics
            if not error:
                return offset
            assert for_code(error).invalid_metadata, for_code(error)
            await asyncio.sleep(0.1)
        raise TimeoutError(topic)

    async def send():
        async with running(new_producer(settings)) as producer:
            return [await send_one(producer, *one) for one in batches]

    return run(send())
