"""What a worker records of its settings with each batch, and what a replay makes of it."""

import hmac
from importlib.metadata import PackageNotFoundError, version

from pydantic import SecretStr

from habitus.schemas.envelope import Json
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings

try:
    RELEASE = version("habitus")
except PackageNotFoundError:
    RELEASE = version("habitus-client")


def recorded_settings(settings: Settings, policy: Policy) -> Json:
    """`policy` holds the hash key in force. The key itself is never recorded."""
    names = {*Policy.model_fields, "clock_enabled"} - {"hash_key"}
    thresholds = settings.model_dump(mode="json", include=names)
    return thresholds | {"release": RELEASE, "hash_key_id": key_id(policy), "signposts": True}


def key_id(policy: Policy) -> str:
    key = policy.hash_key.get_secret_value().encode()
    return hmac.digest(key, b"key id", "sha256").hex()[:16]


def policy_of(recorded: Json, current: Policy) -> Policy:
    """A threshold that an earlier release did not have takes its default."""
    known = {name: recorded[name] for name in Policy.model_fields if name in recorded}
    return Policy.model_validate(known | {"hash_key": current.hash_key})


def policy_with(settings: Settings, stored_key: str) -> Policy:
    """The settings' thresholds. With no hash key among them, the store's own is used."""
    if settings.hash_key.get_secret_value():
        return settings
    return settings.model_copy(update={"hash_key": SecretStr(stored_key)})
