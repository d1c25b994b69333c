"""Values in `data` and error messages are read, and then dropped."""

import redis

from tests.support.deployment import eventually
from tests.support.rules import on_step, where

MARKER = "zq7privatevalue"
CANARY = "zq7storedname"  # a rule's name, which shows that each search can find things
DATA = {"text": MARKER, "rows": [{"deep": MARKER}], "mails": []}


def postgres_text(deployment):
    """Every row of every table. Postgres prints bytes as hex."""
    tables = deployment.sql(
        "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables "
        "WHERE schemaname NOT IN ('pg_catalog', 'information_schema')"
    )
    return repr([deployment.sql(f"SELECT t::text FROM {table} t") for (table,) in tables])


def redis_text(deployment):
    with redis.Redis.from_url(deployment.settings.redis_url) as client:
        readers = {
            b"string": client.get,
            b"hash": client.hgetall,
            b"set": client.smembers,
            b"list": lambda key: client.lrange(key, 0, -1),
            b"zset": lambda key: client.zrange(key, 0, -1),
            b"none": lambda key: None,  # it has just expired
        }
        return repr([(key, readers[client.type(key)](key)) for key in client.scan_iter()])


def send_private_values_everywhere(live):
    has_text = where("text", "contains", "private")
    live.rule("a", "alert_on_condition", {"data_pattern": has_text}, "alert", name=CANARY)
    live.rule("e", "escalate_on_failure", {"error_pattern": r"zq\w+"}, "escalate", {"after": 1})
    live.rule("c", "cache_result", on_step("cached"), "cache")
    live.rule("t", "cache_result", on_step("fetch"), "cache", status="shadow")
    live.rule("l", "parallel_limit", on_step("cached"), "limit", {"max_parallel": 1})
    private = {"data": DATA, "role_id": "clerk"}
    caused = [live.started("cached", **private) for _ in range(2)]
    for code in ("429", "429", "429", "E1"):
        caused.append(live.failed("x.y", error={"code": code, "message": MARKER}, **private))
    for uow_id in "uv":
        caused.append(live.started("fetch", uow_id=uow_id, **private))
        caused.append(live.completed("fetch", uow_id=uow_id, metrics={"tokens": 9000}, **private))
    caused.append(live.end("u"))
    approval = {"id": "pay", "type": "human_approval", "bound_by": "text"}
    caused.append(asked := live.started(approval, expects=["mails"], **private))
    caused.append(live.answer(asked, "continue"))
    live.started({"no id": 1}, refusable=True, **private)
    for extra in ({}, {"attempt": "many"}):
        served = live.started("quick", **private).event | {"id": "served"} | extra
        caused.append(live.http.post("/v1/decide", json=served).text)
    return [*caused, live.http.get(f"/v1/users/ada/explain/{asked.id}").text]


def test_a_marker_in_data_and_errors_reaches_no_table_key_log_or_output(live):
    answers = repr(send_private_values_everywhere(live))
    live.end("last")
    deployment = live.deployment
    eventually(lambda: CANARY in redis_text(deployment))
    postgres = postgres_text(deployment)
    logs = "".join(process.log.read_text() for process in deployment.processes)
    assert CANARY in postgres and CANARY in answers and logs
    for place in (postgres, redis_text(deployment), logs, answers):
        assert MARKER not in place and MARKER.encode().hex() not in place
