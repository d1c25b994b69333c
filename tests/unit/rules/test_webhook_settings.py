import httpx
import pytest

from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import from_environment
from habitus.service.webhook_receiver import seconds_asked
from habitus.service.webhook_settings import WebhookSettings


@pytest.mark.parametrize(
    ("url", "secret", "variable"),
    [
        ("ftp://receiver.test/hush", "long enough to be a key", "HABITUS_WEBHOOK_URL"),
        ("http://[hush", "long enough to be a key", "HABITUS_WEBHOOK_URL"),
        ("https://receiver.test", "", "HABITUS_WEBHOOK_SECRET"),
        ("https://receiver.test", "hush", "HABITUS_WEBHOOK_SECRET"),
        ("https://receiver.test", "whsec_hush, this is no base64", "HABITUS_WEBHOOK_SECRET"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(monkeypatch, url, secret, variable):
    monkeypatch.setenv("HABITUS_WEBHOOK_URL", url)
    monkeypatch.setenv("HABITUS_WEBHOOK_SECRET", secret)
    with pytest.raises(HabitusError, match=variable) as raised:
        from_environment(WebhookSettings)
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": " 120 "}, 120),
        ({"Retry-After": "9" * 5000}, 3600),
        ({"Retry-After": "Thu, 01 Jan 1970 00:02:00 GMT"}, 20),
        ({"Retry-After": "Thu Jan  1 00:02:00 1970"}, 20),
        ({"Retry-After": "Thursday, 01-Jan-70 00:01:00 GMT"}, 0),
        ({"Retry-After": "1 Jan 2040 00:00:30 GMT", "Date": "1 Jan 2040 00:00:00 GMT"}, 30),
        *(({"Retry-After": odd}, 0) for odd in ("", "-5", "nan", "soon", "99 Jan 2040 00:00 GMT")),
        ({}, 0),
    ],
)
def test_retry_after_is_seconds_or_a_date_by_the_receivers_clock(headers, seconds):
    assert seconds_asked(httpx.Headers(headers), now=100) == seconds
