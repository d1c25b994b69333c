"""A served decision travels with its event, signed, so that no other publisher can dictate one."""

import hmac

from habitus.schemas.envelope import Event
from habitus.schemas.ids import fingerprint
from habitus.schemas.policy import Policy

_SIGNATURE_BYTES = 64


def sign_decision(policy: Policy, event: Event, decision: bytes) -> bytes:
    key = policy.hash_key.get_secret_value().encode()
    subject = b"served" + fingerprint(event.tenant, event.user_id, event.id) + decision
    return hmac.digest(key, subject, "sha256").hex().encode() + decision


def verify_decision(policy: Policy, event: Event, signed: bytes | None) -> bytes | None:
    if signed is None:
        return None
    decision = signed[_SIGNATURE_BYTES:]
    return decision if hmac.compare_digest(signed, sign_decision(policy, event, decision)) else None
