import pytest

from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import from_environment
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
