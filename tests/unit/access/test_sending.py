"""Which events a key may send, and what the audit trail keeps of them."""

import base64

import orjson
import pytest

from habitus.drivers.connect import backend_for
from habitus.schemas.access import Forbidden, Principal
from habitus.schemas.catalog import EVENT_TYPES
from habitus.schemas.errors import Refusal
from habitus.schemas.settings import Settings
from habitus.service.access.events import check_event, entry_for
from habitus.service.session import Session

ENGINE = Principal("key:e", "engine", tenant="acme")
ADA = Principal("key:a", "user", tenant="acme", user_id="ada", actors=("bot",))
STEP = {"id": "1", "type": "step-started", "tenant": "acme", "user_id": "ada"}
GOVERNING = {
    *("result-flagged", "memory-released", "memory-restored", "memory-quarantined", "tick"),
    *("promotion-approved", "promotion-rejected", "shadow-mode-set", "user-erased"),
    *("recall-served", "playbook-evolved", "memories-compressed", "day-digested"),
    *("memories-indexed", "memories-embedded", "vectors-dropped"),
}


async def admit(who, *events):
    await Session(backend_for(Settings()), "acme", who).admit([orjson.dumps(one) for one in events])


def sendable(who):
    def passes(name):
        try:
            check_event(who, STEP | {"type": name})
        except Forbidden:
            return False
        return True

    return set(filter(passes, {*EVENT_TYPES, *GOVERNING, "not-yet-invented"}))


def test_governing_internal_and_unknown_types_are_for_admins():
    assert not sendable(ADA) & {*GOVERNING, "not-yet-invented"}
    assert sendable(ENGINE) - sendable(ADA) == {"spans-observed"}  # which may name anybody
    assert sendable(ENGINE) | sendable(ADA) <= set(EVENT_TYPES)
    assert not any(name.startswith(("rule-", "procedure-")) for name in sendable(ENGINE))
    assert sendable(Principal("key:x", tenant="acme")) > GOVERNING


async def test_a_users_own_events_pass():
    await admit(
        ADA, STEP, STEP | {"actor_id": "bot"}, STEP | {"actor_id": "", "type": "StepFailed"}
    )
    await admit(ENGINE, STEP | {"user_id": "bo", "actor_id": "cy"})


def without(name):
    return {field: value for field, value in STEP.items() if field != name}


@pytest.mark.parametrize(
    ("event", "field"),
    [
        (STEP | {"tenant": "rival"}, "tenant"),
        (without("tenant"), "tenant"),
        (without("tenant") | {"TENANT": "rival"}, "tenant"),
        (STEP | {"user_id": "bo"}, "user_id"),
        (STEP | {"user_id": ["ada"]}, "user_id"),
        (without("user_id") | {"User_ID": "bo"}, "user_id"),
        (STEP | {"Actor_Id": "bo"}, "actor_id"),
        (STEP | {"actor_id": 7.5}, "actor_id"),
        (STEP | {"type": "uow-completed", "insights": [{}, {"actor_id": "bo"}]}, "actor_id"),
        (STEP | {"type": "uow-completed", "Remediation": "yes"}, "remediation"),
        (STEP | {"type": "Memory_Released"}, "type"),
        (without("type") | {"Type": "tick"}, "type"),
        (STEP | {"specversion": "1.0", "data": STEP | {"user_id": "bo"}}, "user_id"),
        (STEP | {"specversion": "1.0", "type": "com.acme.tick", "data": STEP}, "type"),
        (
            STEP | {"specversion": "1.0", "data_base64": base64.b64encode(b"{}").decode()},
            "tenant",
        ),
    ],
    ids=str,
)
async def test_one_event_that_oversteps_however_it_is_spelled_stops_its_list(event, field):
    with pytest.raises(Forbidden, match=f"^{field}: "):
        await admit(ADA, STEP, event)


@pytest.mark.parametrize(
    "event", [7, STEP | {"specversion": "1", "data": [1]}, STEP | {"data": "x" * 2**23}]
)
async def test_a_key_cannot_send_what_would_become_the_default_tenants_dead_letter(event):
    with pytest.raises(Refusal):
        await admit(ENGINE, STEP, event)
    await admit(Principal("anonymous"), STEP, event)


def test_the_trail_gets_ids_and_no_content():
    rule = {"id": "small", "name": "secret", "action": {"params": {"value": "secret"}}}
    saved = STEP | {"type": "RuleSaved", "rule": rule, "key": "secret", "data": "secret"}
    assert entry_for(ADA, saved) == ("acme", "rule-saved", "rule_id=small", "ada", "1", None)
    answer = STEP | {"type": "decision-made", "request_id": "q", "choice": "approve"}
    assert (
        entry_for(ENGINE, answer | {"when": {"value": 5}}).target == "request_id=q choice=approve"
    )
    released = STEP | {"type": "memory-released", "user_id": "admin", "role_id": "r", "key": "k"}
    assert entry_for(ENGINE, released)[2:4] == ("role_id=r key=k", None)


def test_an_ending_is_audited_only_if_it_quarantines_or_a_model_reports_it():
    ending, model = STEP | {"type": "uow-completed"}, Principal("os:ada", via="mcp")
    assert not (entry_for(ENGINE, STEP) or entry_for(model, STEP) or entry_for(ENGINE, ending))
    assert entry_for(model, ending) and entry_for(ENGINE, ending | {"remediation": True})
