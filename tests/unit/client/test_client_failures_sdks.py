"""The errors of the OpenAI and Anthropic SDKs, botocore and gRPC, each raised by the library."""

import json
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache

import botocore.session
import grpc
import httpx2
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, EventStreamError
from botocore.retries.standard import ThrottledRetryableChecker
from google.api_core import exceptions as google_errors
from google.api_core import grpc_helpers
from google.api_core.retry import Retry

from tests.support.failing import CUT_SHORT, DROP, SILENCE, described, reply, serving

UNSENT = {"code": "CONNECTION", "not_started": True}
MESSAGES = [{"role": "user", "content": "hello"}]
trusted = cache(ssl.create_default_context)


@pytest.fixture
def no_backoff(monkeypatch):
    sleep = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.001)))


def sdk_options(url, retries):
    client = httpx2.Client(verify=trusted(), trust_env=False, follow_redirects=True)
    return {"api_key": "none", "base_url": url, "max_retries": retries, "http_client": client}


# The SDKs take seconds to import, which only the process that runs these tests should pay.
def ask_openai(url, retries=0, **options):
    import openai

    with openai.OpenAI(**sdk_options(url, retries)) as client:
        list(client.chat.completions.create(model="m", messages=MESSAGES, **options))


def ask_anthropic(url, retries=0, **options):
    import anthropic

    with anthropic.Anthropic(**sdk_options(url, retries)) as client:
        list(client.messages.create(model="m", messages=MESSAGES, max_tokens=1, **options))


each_sdk = pytest.mark.parametrize("ask", [ask_openai, ask_anthropic])


@each_sdk
@pytest.mark.parametrize(
    "replies, retries, expected",
    [
        ([], 0, UNSENT),
        ([DROP], 0, {"code": "CONNECTION"}),
        ([DROP], 2, {"code": "CONNECTION", "tries": 3}),
        ([reply(303, location="/answer")], 0, {"code": "CONNECTION"}),
        ([reply(429)], 0, {"code": "429"}),
        ([reply(529)], 0, {"code": "529"}),
        ([reply(503)] * 3, 2, {"code": "503", "tries": 3}),
        ([reply(500), reply(429)], 1, {"code": "429", "tries": 2}),
        ([reply(503, x_should_retry="false")], 2, {"code": "503", "permanent": True}),
    ],
)
def test_what_an_sdk_sent(ask, replies, retries, expected, no_backoff):
    with serving(*replies) as server:
        assert described(ask, server.url, retries) == expected
    assert server.requests == len(replies)


@each_sdk
def test_an_sdks_tries_are_counted_though_its_header_is_overridden(ask, no_backoff):
    with serving(DROP) as server:
        found = described(ask, server.url, 1, extra_headers={"x-stainless-retry-count": "0"})
    assert found == {"code": "CONNECTION", "tries": 2}


LIMIT = "on tokens per min (TPM): Limit 30000, "


@pytest.mark.parametrize(
    "ask, status, error, is_permanent",
    [
        (ask_openai, 429, {"code": "insufficient_quota"}, True),
        (ask_openai, 429, {"code": "project_spend_limit_exceeded"}, True),
        (ask_openai, 400, {"code": "billing_hard_limit_reached"}, True),
        (ask_openai, 429, {"message": f"Request too large for m {LIMIT}Requested 40000."}, True),
        (ask_openai, 429, {"message": f"Reached {LIMIT}Used 5, Requested 30001."}, True),
        (ask_openai, 429, {"message": f"Reached {LIMIT}Used 29000, Requested 2000."}, False),
        (ask_openai, 404, {"code": "model_not_found"}, False),
        (ask_anthropic, 402, {"type": "billing_error"}, True),
        (ask_anthropic, 400, {"message": "Your credit balance is too low to go on."}, True),
        (ask_anthropic, 400, {"message": "You have reached your specified API usage limits"}, True),
        (ask_anthropic, 429, {"details": {"error_code": "enforced_spend_limit_reached"}}, True),
        (ask_anthropic, 429, {"details": {"error_code": "ramp_limit_exceeded"}}, False),
        (ask_anthropic, 429, {"type": "rate_limit_error"}, False),
    ],
)
def test_a_spent_quota_is_permanent_and_a_rate_limit_is_not(ask, status, error, is_permanent):
    with serving(reply(status, {"error": error})) as server:
        found = described(ask, server.url)
    assert found == {"code": str(status)} | ({"permanent": True} if is_permanent else {})


@pytest.mark.parametrize(
    "ask, error, is_write, expected",
    [
        (ask_anthropic, {"type": "overloaded_error"}, True, {"code": "529"}),
        (ask_anthropic, {"type": "rate_limit_error"}, False, {"code": "429"}),
        (ask_anthropic, {"type": "rate_limit_error"}, True, {"code": "429", "not_started": False}),
        (ask_openai, {"code": "server_is_overloaded"}, True, {"code": "503"}),
        (ask_openai, {"code": "rate_limit_exceeded"}, True, {"code": "429", "not_started": False}),
        (ask_openai, {"code": "insufficient_quota"}, False, {"code": "429", "permanent": True}),
        (ask_openai, {"code": "unheard_of"}, True, {"code": "APIError"}),
    ],
)
def test_an_error_inside_a_stream_was_not_turned_away(ask, error, is_write, expected):
    event = f"event: error\ndata: {json.dumps({'error': error})}\n\n".encode()
    with serving(reply(200, event, content_type="text/event-stream")) as server:
        assert described(ask, server.url, stream=True, is_write=is_write) == expected


aws_session = cache(botocore.session.Session)


def put_item(url, attempts=1, mode="standard", item=None, read=30):
    retries = {"total_max_attempts": attempts, "mode": mode}
    client = aws_session().create_client(
        "dynamodb",
        region_name="eu-west-1",
        endpoint_url=url,
        aws_access_key_id="none",
        aws_secret_access_key="none",
        config=Config(retries=retries, proxies={}, read_timeout=read, defaults_mode="legacy"),
    )
    with closing(client):
        client.put_item(TableName="payments", Item=item or {})


def aws_reply(code, message="", status=400):
    return reply(status, {"__type": code, "message": message})


@pytest.mark.parametrize("code", ThrottledRetryableChecker._THROTTLED_ERROR_CODES)
def test_each_throttling_code_of_botocore_is_a_429(code):
    with serving(aws_reply(code)) as server:
        assert described(put_item, server.url, is_write=False) == {"code": "429"}


@pytest.mark.parametrize("mode", ["legacy", "standard"])
@pytest.mark.parametrize(
    "replies, attempts, expected",
    [
        ([], 1, UNSENT),
        ([DROP], 1, {"code": "CONNECTION"}),
        ([CUT_SHORT], 1, {"code": "CONNECTION"}),
        ([DROP], 3, {"code": "CONNECTION", "tries": 3}),
        ([aws_reply("ThrottlingException")], 1, {"code": "429"}),
        ([aws_reply("ThrottlingException")] * 3, 3, {"code": "429", "tries": 3}),
        ([aws_reply("ServiceUnavailable", status=503)] * 2, 2, {"code": "503", "tries": 2}),
        ([aws_reply("TransactionInProgressException")], 1, {"code": "429", "not_started": False}),
        ([aws_reply("ResourceNotFoundException")], 3, {"code": "ResourceNotFoundException"}),
    ],
)
def test_what_botocore_sent(mode, replies, attempts, expected, no_backoff):
    with serving(*replies) as server:
        assert described(put_item, server.url, attempts, mode) == expected
    assert server.requests == len(replies)


def test_botocore_before_and_after_sending():
    with serving(DROP, SILENCE) as server:
        assert described(put_item, server.url, item=5) == {
            "code": "ParamValidationError",
            "not_started": True,
            "permanent": True,
        }
        assert described(put_item, server.tls_url) == UNSENT
        assert described(put_item, server.url, read=0.02) == {"code": "TIMEOUT"}


@pytest.mark.parametrize(
    "code, message, is_permanent",
    [
        ("LimitExceededException", "Rate exceeded for stream orders.", False),
        ("LimitExceededException", "The maximum of concurrent table operations is 500.", False),
        ("LimitExceededException", "The maximum number of rules has been reached.", True),
        ("ServiceQuotaExceededException", "This account has all its 50 agents.", True),
        ("ServiceQuotaExceededException", "Too many jobs are in progress.", False),
        ("Throttling", "Daily message quota exceeded.", True),
    ],
)
def test_aws_has_one_code_for_a_rate_and_a_quota(code, message, is_permanent):
    with serving(aws_reply(code, message)) as server:
        assert described(put_item, server.url).get("permanent", False) is is_permanent


def throw(error):
    raise error


def test_a_throttle_inside_an_aws_stream_was_not_turned_away():
    error = EventStreamError({"Error": {"Code": "throttlingException"}}, "ConverseStream")
    assert described(throw, error) == {"code": "429", "not_started": False}


def test_botocore_may_give_up_without_a_count():
    answer = {"Error": {"Code": "SlowDown"}, "ResponseMetadata": {"MaxAttemptsReached": True}}
    found = described(throw, ClientError(answer, "PutObject"), is_write=False)
    assert found == {"code": "429", "permanent": True}


@pytest.fixture(scope="module")
def bank():
    """A gRPC server that fails with the status that it is sent, or else answers at length."""

    def pay(request, context):
        if request:
            context.abort(grpc.StatusCode[request.decode()], "not today")
        return b"x" * 2000

    handlers = {"Pay": grpc.unary_unary_rpc_method_handler(pay)}
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [grpc.method_handlers_generic_handler("Bank", handlers)])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield f"127.0.0.1:{port}"
        server.stop(0).wait()


CHANNEL = [("grpc.max_receive_message_length", 1000), ("grpc.enable_http_proxy", 0)]


def with_grpc(address, request, wrap=lambda call: call):
    with grpc.insecure_channel(address, CHANNEL) as channel:
        wrap(channel.unary_unary("/Bank/Pay"))(request)


async def with_async_grpc(address, request):
    async with grpc.aio.insecure_channel(address, CHANNEL) as channel:
        await channel.unary_unary("/Bank/Pay")(request)


def with_google(address, request):
    with_grpc(address, request, grpc_helpers.wrap_errors)


@pytest.mark.parametrize("call", [with_grpc, with_async_grpc, with_google])
@pytest.mark.parametrize(
    "request_, expected",
    [
        (b"UNAVAILABLE", {"code": "503", "not_started": False}),
        (b"RESOURCE_EXHAUSTED", {"code": "429", "not_started": False}),
        (b"", {"code": "429", "not_started": False, "permanent": True}),
    ],
    ids=["unavailable", "exhausted", "too-large"],
)
def test_the_codes_of_grpc_prove_nothing(bank, call, request_, expected):
    assert described(call, bank, request_, is_write=False) == expected


def test_other_grpc_statuses_keep_their_codes(bank):
    assert described(with_grpc, bank, b"NOT_FOUND") == {"code": "NOT_FOUND"}
    assert described(with_grpc, bank, b"DEADLINE_EXCEEDED") == {"code": "TIMEOUT"}
    assert described(with_google, bank, b"NOT_FOUND") == {"code": "404"}


def test_googles_errors_are_those_of_grpc_unless_they_came_over_http():
    over_http = google_errors.ServiceUnavailable("", response=httpx2.Response(503))
    assert described(throw, over_http) == {"code": "503"}
    assert described(throw, google_errors.ResourceExhausted(""))["not_started"] is False


def test_googles_retries_are_counted(no_backoff):
    errors = [google_errors.InternalServerError("")] * 2 + [google_errors.NotFound("")]
    assert described(Retry()(lambda: throw(errors.pop(0)))) == {"code": "404", "tries": 3}
