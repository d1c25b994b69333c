"""No record stops a partition or a reader, on the real services."""

import base64
import os

import httpx
import orjson
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from habitus.client.subscriber import Subscriber
from habitus.engine.outbox import Forward, Refuse, pack
from habitus.engine.records import Origin
from habitus.engine.ticks import tick_message
from habitus.engine.topics import MAX_RECORD_BYTES, Topics
from habitus.schemas.partitions import Position, partition_of
from tests.support.deployment import Deployment, eventually, run
from tests.support.maintenance import administer, habitus
from tests.support.raw_records import CODECS, Raw, append, batch_of
from tests.support.story import Events

MIB = 1024 * 1024
HOME = partition_of("ada", 2)
AWAY = 1 - HOME
ODD = [(b"\xff\xfe", b"x")]
FULL = MAX_RECORD_BYTES - 300  # with an event, it all but fills a record
OURS = [b"habitus-" + name for name in (b"seq", b"time", b"wait", b"served", b"origin")]
VALUES = [None, b"", b"\xff\x00", b"9" * 5000, b"[" * 5000, b'[["\xed\xa0\x80",0,0],0]']
VALUES += [b'[["t",0,0],%d]' % 10**30, b'[["t\\u0000",0,%d],0]' % 10**30]


def step(name, **more):
    event = {"id": name, "type": "step-started", "user_id": "ada", "uow_id": name}
    return orjson.dumps(event | {"step": {"id": "a"}} | more)


def messages():
    """Each is a worker's tick, but for one field."""
    tick, noise = orjson.loads(tick_message(0, "t")), base64.b64encode(os.urandom(6000)).decode()
    changes = [{"tenant": "\x00"}, {"owner": "\x00"}, {"kind": "\x00"}, {"tenant": noise}]
    changes += [{"time": -(2**63)}, {"stamp": 2**63}, {"body": 7, "kind": "Checkout"}]
    found = [orjson.dumps(tick | {"id": str(n)} | change) for n, change in enumerate(changes)]
    return [*found, b'{"id": "\xff"}', b'{"id": "\\ud800"}', b'{"body": ' + b"[" * 100_000]


def test_every_reader_gets_past_every_record(services, tmp_path, receiver):
    with Deployment(services, tmp_path, 2) as site:
        topics, settings = Topics(site.settings.topic_prefix), site.settings
        events, inbox = topics.events, topics.inbox["user"]
        good, bad = [], []  # ids that must be answered, and places that must get a dead letter

        def event(headers=(), key=None, **more):
            good.append(name := f"e{len(good)}")
            return Raw(step(name, **more), headers, key)

        def add(topic, partition, records, codec="none", refused=()):
            (first,) = append(settings, (topic, partition, batch_of(records, codec)))
            bad.extend((topic, partition, first + n) for n in refused)

        for codec in CODECS:
            add(events, AWAY, [event(), event(ODD), Raw(b"{", ODD), event()], codec, [2])
        forged = [[(name, value)] for name in OURS for value in VALUES]
        add(events, HOME, [event(headers) for headers in forged])
        add(events, AWAY, [event(headers) for headers in forged])
        crowd = [(b"%d" % n, None) for n in range(50_000)]
        add(events, AWAY, [event(crowd), event(key=b"\xff" * MIB), event(data={"\x00": "\x00"})])
        add(events, HOME, [event(), Raw(bytes(40 * MIB)), event()], "zstd", [1])
        add(events, AWAY, [event([(b"note", bytes(FULL))])])
        add(events, AWAY, [Raw(b"\xff" * FULL)], refused=[0])
        add(events, AWAY, [Raw(None, [(b"ce_specversion", b"1.0")])], refused=[0])
        add(events, AWAY, [Raw(step("heavy"), [(b"habitus-served", bytes(2 * MIB))])], refused=[0])
        add(inbox, HOME, [event([(b"habitus-origin", value or b"")]) for value in VALUES])
        letters = [Raw(b"{", [(b"habitus-origin", value)]) for value in VALUES]
        letters += [Raw(message, ODD) for message in messages()]
        for one in topics.inboxes:
            add(one, HOME, letters, refused=range(len(letters)))
        deep = b'{"a": %s}' % (b"[" * 900 + b"]" * 900)
        foreign = [Raw(None), Raw(b"\xff", ODD), Raw(b"[" * 100_000), Raw(deep), Raw(b"[1]")]
        foreign += [Raw(orjson.dumps({"id": os.urandom(4000).hex(), "user_id": "\x00"}))]
        places = [(one, n) for one in (*topics.outputs, topics.receipts) for n in range(2)]
        append(settings, *((*place, batch_of(foreign, "lz4")) for place in places))
        limit = {"max.message.bytes": str(2 * MIB), "message.timestamp.type": "LogAppendTime"}
        small = ConfigResource(ConfigResourceType.TOPIC, inbox, limit)
        administer(site, lambda admin: admin.alter_configs([small]))
        odd = Position(events, AWAY, 1)
        left = [
            Refuse({"id": "left", "user_id": None}, odd),
            Forward(inbox, "", HOME, odd, Origin(odd, 1)),
        ]
        site.sql("INSERT INTO outbox VALUES ('user/0', 'kafka', 0, $1)", pack(left))

        receiver.answer = lambda output: 204 if "time" in output else 400
        worker = site.start_worker(wait=False, **receiver.variables())
        site.start_api()

        def is_all_refused():
            assert worker.poll() is None, worker.log.read_text()
            lines = habitus(site, "tail", "dead-letters", "--from-beginning", "--no-follow").stdout
            letters = [orjson.loads(line) for line in lines.split("\n") if '"source":' in line]
            return {tuple(letter["source"].values()) for letter in letters} == set(bad)

        with httpx.Client(base_url=site.api_url, timeout=60) as http:
            eventually(is_all_refused)
            assert site.sql("SELECT topic, error FROM parked") == []
            (huge,) = http.get("/v1/dead-letters?text=the record has").json()["items"]
            assert (huge["reason"], huge["truncated"]) == ("too_large", True)
            assert http.post(f"/v1/dead-letters/{huge['id']}/resend").json()["outcome"] == "lost"
            # A repeat's command is read back from among the foreign records.
            again = http.post("/v1/decide?in_order=true", content=step("e1"))
            assert again.json()["event_id"] == "e1"
            story = Events()
            asked = story.empty(id="asked")
            assert http.post("/v1/events?wait=true", json=asked.event).json()["outputs"]
        eventually(lambda: asked.id in receiver.causes())

        assert run(subscribed(settings, len(good))) == set(good)
        assert habitus(site, "explain", "e1", "--json").json
        assert habitus(site, "replay", "--verify").stdout.startswith("No difference")


async def subscribed(settings, count):
    async with Subscriber("odd" + settings.topic_prefix, settings=settings) as commands:
        found = set()
        while len(found) < count:
            if (command := await anext(commands)).event_id == command.uow_id:
                found.add(command.event_id)
        return found
