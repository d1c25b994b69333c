"""A served decision travels with its event, sealed, so that no other publisher can dictate one."""

import hmac

from habitus.schemas.envelope import Event
from habitus.schemas.ids import fingerprint
from habitus.schemas.policy import Policy

_SEAL_BYTES = 64


def seal(policy: Policy, event: Event, decision: bytes) -> bytes:
    key = policy.hash_key.get_secret_value().encode()
    subject = b"served" + fingerprint(event.tenant, event.user_id, event.id) + decision
    return hmac.digest(key, subject, "sha256").hex().encode() + decision


def unseal(policy: Policy, event: Event, sealed: bytes | None) -> bytes | None:
    if sealed is None:
        return None
    decision = sealed[_SEAL_BYTES:]
    return decision if hmac.compare_digest(sealed, seal(policy, event, decision)) else None
