import json
import time
from dataclasses import dataclass
from decimal import Decimal
from email.utils import formatdate
from enum import StrEnum
from types import SimpleNamespace
from urllib.error import HTTPError, URLError

import httpx
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from habitus.client import Step
from habitus.client.failures import describe_failure
from habitus.client.projection import FieldProjection
from habitus.client.serialization import Snapshot, pack, unpack
from habitus.client.transport import encode
from habitus.memory.rules.triggers import ABSENT, is_blank, look_up
from habitus.schemas.parsing import parse_json
from habitus.testing import LocalHabitus
from tests.support.clients import Busy, rule

REQUEST = httpx.Request("GET", "http://service.invalid")


def response(status, **headers):
    return httpx.Response(status, headers=headers, request=REQUEST)


def shaped(name="Error", **attributes):
    return type(name, (Exception,), attributes)()


def caused_by(cause):
    error = RuntimeError("wrapped")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error, code, wait",
    [
        (httpx.HTTPStatusError("", request=REQUEST, response=response(503)), "503", None),
        (
            openai.RateLimitError(
                "", response=response(429, **{"retry-after-ms": "20"}), body=None
            ),
            "429",
            20,
        ),
        (HTTPError("", 429, "", {"Retry-After": "1.5"}, None), "429", 1500),
        (caused_by(shaped(status=429, retry_after=2)), "429", 2000),
        (shaped(response={"Error": {"Code": "ThrottlingException"}}), "429", None),
        (shaped(response={"Error": {"Code": "NoSuchKey"}}), "NoSuchKey", None),
        (shaped("RpcError", code=lambda _: SimpleNamespace(name="UNAVAILABLE")), "503", None),
        (httpx.ReadTimeout(""), "TIMEOUT", None),
        (TimeoutError(), "TIMEOUT", None),
        (URLError(ConnectionRefusedError()), "CONNECTION", None),
        (FileNotFoundError(2, "gone"), "ENOENT", None),
        (KeyError("429"), "KeyError", None),
        (shaped(status=429, headers={"Retry-After": "nan"}), "429", None),
        (shaped(status=429, headers={"Retry-After": "soon"}), "429", None),
        (shaped(status=429, headers={"Retry-After": "-5"}), "429", 0),
        (shaped(status=property(lambda _: 1 / 0), __str__=lambda _: 1 / 0), "Error", None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_exceptions_get_their_code_and_wait(error, code, wait):
    described = describe_failure(error)
    assert (described["code"], described.get("retry_after_ms")) == (code, wait)


def test_retry_after_may_be_a_date():
    error = shaped(headers={"Retry-After": formatdate(time.time() + 3600, usegmt=True)})
    assert 3_500_000 < describe_failure(error)["retry_after_ms"] <= 3_600_000


def test_an_error_met_while_handling_a_503_is_not_one():
    error = KeyError()
    error.__context__ = Busy()
    assert describe_failure(error)["code"] == "KeyError"


def trees(leaves, keys):
    return st.recursive(leaves, lambda x: st.lists(x, max_size=3) | st.dictionaries(keys, x))


TEXT = st.text(st.characters(), max_size=4)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | TEXT | st.binary() | st.dates()


@given(trees(LEAVES, TEXT | st.integers() | st.just("$habitus")))
def test_a_result_comes_back_from_habitus_unchanged_or_not_at_all(result):
    stored = parse_json(encode(pack(result, None)), 64)
    if Snapshot(result).exact:
        assert repr(unpack(stored, None)) == repr(result)
    else:
        with pytest.raises(ValueError):
            unpack(stored, None)


def test_objects_are_read_by_their_fields_and_secrets_and_iterators_are_left_alone():
    class Login(BaseModel):
        password: SecretStr

    @dataclass
    class Order:
        amount: Decimal
        size: StrEnum
        login: Login

    lines = iter("ab")
    order = Order(Decimal("9.90"), StrEnum("Size", "big").big, Login(password="hunter2"))
    data = Snapshot({"order": order, "lines": lines}).data
    assert (data["order"]["amount"], data["order"]["size"]) == ("9.90", "big")
    assert "hunter2" not in json.dumps(data) and list(lines) == ["a", "b"]


def test_a_huge_or_circular_argument_leaves_the_others_readable(habitus):
    circle = []
    circle += [circle, circle]
    habitus.step("mail", "send")(lambda *rest, **named: None)(
        circle, body="\x01" * 2_000_000, almost="\x01" * 150_000, amount=7
    )
    assert habitus.events()[0]["data"]["amount"] == 7 and not habitus.outputs("dead-letter")


PATHS = st.lists(st.sampled_from(["a", "b", "0", "1"]), min_size=1, max_size=3).map(".".join)
KEYS = st.sampled_from(["a", "b", "a.b"])


@given(
    st.dictionaries(KEYS, trees(st.sampled_from([None, "", 0, False, "x"]), KEYS)),
    st.sets(PATHS, max_size=3),
    st.sets(PATHS, max_size=3),
)
def test_cut_data_reads_the_same_to_the_rules(data, values, presence):
    event = {"type": "step-started", "step": {"id": "a"}, "data": data}
    cut = FieldProjection(values, presence).cut(event)["data"]
    for path in values | presence:
        before, after = look_up(data, path), look_up(cut, path)
        assert (before is ABSENT, is_blank(before)) == (after is ABSENT, is_blank(after))
        assert path not in values or before == after


def test_only_the_fields_that_rules_read_are_sent():
    with LocalHabitus(send="needed") as habitus:
        large = {"field": "order.amount", "operator": ">", "value": 100}
        habitus.save_rule(rule("conditional_skip", "shop_*", "skip", data_pattern=large))

        @habitus.step("shop", expects_input=["address"])
        def ship(order, address):
            raise KeyError("secret message")

        assert ship({"amount": 500, "buyer": "secret name"}, "secret street") is None
        with pytest.raises(KeyError):
            ship({"amount": 5}, "secret street")
        with habitus.away(), pytest.raises(KeyError):
            ship({"amount": 5}, "secret street")
        assert "secret" not in json.dumps(habitus.events())


def test_a_cache_rule_gets_what_it_needs_and_cut_data_never_fills_it():
    with LocalHabitus(send="needed") as habitus:
        early = habitus.step("sums", "early")(lambda number: number * 2)
        late = habitus.step("sums", "late")(lambda number: number * 2)
        early(1)
        habitus.save_rule(rule("cache_result", "*", "cache"))
        assert [early(2), early(3), late(2), late(3), late(2)] == [4, 6, 4, 6, 4]
        assert habitus.verdicts().count("use_cached") == 1


@pytest.mark.parametrize(
    "name, plugin, action",
    [("gmail_get_mail", "gmail", "get_mail"), ("search", "search", "run"), ("_x", "_x", "run")],
)
def test_an_engines_name_is_split_at_its_first_underscore(name, plugin, action):
    assert Step.named(name) == Step(plugin, action)


@pytest.mark.parametrize(
    ("cost", "sent"), [(float("nan"), None), (-1, None), ("free", None), (Decimal("0.5"), 0.5)]
)
def test_a_bad_metric_does_not_cost_the_step_its_event(habitus, cost, sent):
    habitus.step("llm", "chat", metrics=lambda result: {"cost_usd": cost})(lambda: "hello")()
    (completed,) = habitus.events("step-completed")
    assert completed["metrics"].get("cost_usd") == sent and habitus.health().refused == 0
