"""For tests of replay, backup and repartition. Commands run in this process, which is quicker."""

import io
import os
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import httpx
import orjson
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from habitus.cli.main import run as run_command
from habitus.engine.topics import Topics
from habitus.streams.admin import reported_offsets
from habitus.streams.clients import running
from habitus.streams.rereading import rereading
from tests.support.deployment import as_lines, eventually, run
from tests.support.workload import parse_lines

STATE = "SELECT tenant, kind, owner, grp, key, lane, due, body::text FROM state"


def habitus(deployment, *arguments, status=0, **variables):
    out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
    environment = patch.dict(os.environ, deployment.environment(**variables), clear=True)
    with environment, patch("habitus.cli.collector.gc"), redirect_stdout(out), redirect_stderr(err):
        found = run_command([str(argument) for argument in arguments])
    done = SimpleNamespace(
        stdout=out.buffer.getvalue().decode(errors="replace"), stderr=err.getvalue()
    )
    assert status in (None, found), done
    done.json = orjson.loads(done.stdout) if "--json" in arguments and done.stdout else None
    return done


def publish(deployment, events, wait=True):
    """Returns what they caused."""
    file = deployment.folder / "events.jsonl"
    file.write_bytes(as_lines(events))
    return parse_lines(
        habitus(deployment, "publish", file, *["--wait", "--timeout=30"] * wait).stdout
    )


def renamed(events, prefix):
    """The same story again, under other ids."""
    names = ("id", "uow_id", "request_id")
    return [
        event | {name: prefix + event[name] for name in names if name in event} for event in events
    ]


def decide(deployment, event):
    response = httpx.post(f"{deployment.api_url}/v1/decide", json=event, timeout=30)
    assert response.status_code == 200, response.text
    return response.json()["verdict"]


def state_of(deployment):
    return sorted(deployment.sql(STATE), key=repr)


def names(deployment, user):
    return [row for row in state_of(deployment) if user in repr(row)]


def stop(worker):
    worker.terminate()
    assert worker.wait(30) == 0, worker.log.read_text()


def administer(deployment, work):
    async def connect():
        async with running(AIOKafkaAdminClient(bootstrap_servers=deployment.settings.kafka)) as it:
            return await work(it)

    return run(connect())


def ends(deployment):
    async def read():
        async with rereading(deployment.settings) as reader:
            return {tp: span.end for tp, span in (await reader.spans()).items() if span.end}

    return run(read())


def until_reported(deployment):
    """Until the workers have told the consumer group that they have answered everything."""
    eventually(
        lambda: ends(deployment).items() <= run(reported_offsets(deployment.settings)).items()
    )


def drop_records(deployment):
    """As retention would: all of the topics that workers read."""
    doomed = {tp: RecordsToDelete(before_offset=end) for tp, end in ends(deployment).items()}
    administer(deployment, lambda admin: admin.delete_records(doomed))


def sent(deployment):
    """Every output so far, repeats included."""
    prefix = deployment.settings.topic_prefix
    outputs = deployment.outputs(*(name.removeprefix(prefix) for name in Topics(prefix).outputs))
    return sorted(outputs, key=lambda output: output["id"])


def settled(deployment):
    """The outputs, once every record has been read and every output sent."""

    def is_idle():
        rows = deployment.sql(
            "SELECT lane, topic, at::int FROM lanes, jsonb_each(offsets) AS o (topic, at)"
        )
        read = {(topic, int(lane.partition("/")[2])): at for lane, topic, at in rows}
        unsent = deployment.sql("SELECT FROM outbox WHERE sink = 'kafka'")
        return not unsent and all(read.get(tp) == end for tp, end in ends(deployment).items())

    eventually(is_idle, 30)
    return sent(deployment)


@contextmanager
def refusing(deployment, key):
    """Meanwhile Postgres cannot store a row with this key."""
    deployment.sql(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE data_exception; END $$"
    )
    deployment.sql(
        f"CREATE TRIGGER refuse BEFORE INSERT ON state FOR EACH ROW WHEN (NEW.key = '{key}') "
        "EXECUTE FUNCTION refuse()"
    )
    yield
    deployment.sql("DROP FUNCTION refuse CASCADE")


def lose_the_database(deployment):
    deployment.sql("DROP SCHEMA public CASCADE")
    deployment.sql("CREATE SCHEMA public")
